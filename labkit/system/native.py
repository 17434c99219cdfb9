"""A stuck process's native frames, where py-spy is installed and may attach."""

import json
import os
import shutil
import subprocess
import sys

_PATIENCE_SECONDS = 15
_MOST_FRAMES = 8


def find_py_spy() -> str | None:
    return shutil.which(
        "py-spy", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    )


def native_stack(pid: int) -> tuple[str, ...]:
    """The main thread's frames below its last Python one, innermost first; empty if they cannot be had."""
    program = find_py_spy()
    if program is None:
        return ()
    command = [program, "dump", "--native", "--json", "--pid", str(pid)]
    try:
        dump = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_SECONDS
        )
        threads = json.loads(dump.stdout)
        frames = next(thread["frames"] for thread in threads if thread["os_thread_id"] == pid)
    except (OSError, ValueError, LookupError, StopIteration, subprocess.TimeoutExpired):
        return ()
    native = []
    for frame in frames:
        if not frame.get("module"):
            break
        name = "?" if frame["name"].startswith("0x") else frame["name"][:100]
        native.append(f"{name} ({os.path.basename(frame['module'])})")
    return tuple(dict.fromkeys(native))[:_MOST_FRAMES]
