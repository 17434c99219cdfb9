"""A stuck process's stacks from outside, where py-spy is installed and may attach."""

import json
import linecache
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

from labkit.model.frame import Frame

_PATIENCE_SECONDS = 15
_MOST_FRAMES = 8
_INSTALLED = re.compile(r".*/(?:site-packages|dist-packages|lib(?:64)?/python3[.\dt]*)/")


@dataclass(frozen=True)
class Spied:
    id: int
    name: str
    stack: tuple[Frame, ...]  # outermost first


def find_py_spy() -> str | None:
    return shutil.which(
        "py-spy", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    )


def python_threads(pid: int) -> list[Spied]:
    """Empty if they cannot be had. The process is not paused."""
    return [
        Spied(thread["os_thread_id"], thread["thread_name"] or "", _stack(thread["frames"]))
        for thread in _dump(pid, "--nonblocking")
    ]


def native_stack(pid: int) -> tuple[str, ...]:
    """The main thread's frames below its last Python one, innermost first; empty if they cannot be had."""
    threads = [one for one in _dump(pid, "--native") if one["os_thread_id"] == pid]
    native = []
    for frame in threads[0]["frames"] if threads else ():
        if not frame.get("module"):
            break
        name = "?" if frame["name"].startswith("0x") else frame["name"][:100]
        native.append(f"{name} ({os.path.basename(frame['module'])})")
    return tuple(dict.fromkeys(native))[:_MOST_FRAMES]


def _dump(pid: int, option: str) -> list[dict[str, Any]]:
    command = [find_py_spy() or "py-spy", "dump", option, "--json", "--pid", str(pid)]
    try:
        dump = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_SECONDS
        )
        threads: list[dict[str, Any]] = json.loads(dump.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return []
    return threads


def _stack(frames: list[dict[str, Any]]) -> tuple[Frame, ...]:
    """A forked child's stack goes on into its parent's, which is not where the child is."""
    stack = []
    for frame in frames:
        file, function = frame["filename"], frame["name"].rpartition(".")[2]  # `Queue.get` is `get`
        if function == "_bootstrap" and "multiprocess" in file:
            break
        installed = _INSTALLED.match(file)
        source = linecache.getline(file, frame["line"]).strip()
        short = (
            file[installed.end() :] if installed else file if file.startswith("<") else os.path.basename(file)
        )
        stack.append(
            Frame(short, frame["line"], function, source, not installed and not file.startswith("<"))
        )
    return tuple(reversed(stack))
