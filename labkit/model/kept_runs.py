"""The runs that labkit saves automatically, in the user's state folder."""

import contextlib
import os
import time
from pathlib import Path

from .errors import LabkitError
from .runfile import PathLike, save_trace
from .trace import Trace
from .units import MB

MOST_RUNS, MOST_BYTES = 50, 200 * MB


def folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME", "")
    return Path(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"), "labkit", "runs")


def new_path() -> Path:
    """Names sort by the time at which the run began."""
    now = time.time()
    return (
        folder()
        / f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(now))}.{int(now % 1 * 1e6):06}Z-{os.getpid()}.json"
    )


def keep(trace: Trace, path: PathLike) -> None:
    """Save it so that only this user can read it, and remove the runs that were written longest ago."""
    runs = Path(path).parent
    runs.mkdir(0o700, parents=True, exist_ok=True)
    save_trace(trace, path, mode=0o600)
    files = {}
    for file in (*runs.glob("*Z-*.json"), *runs.glob(".*.part")):
        with contextlib.suppress(OSError):  # another run has removed it
            files[file] = file.stat()
    total = 0
    for count, file in enumerate(sorted(files, key=lambda file: -files[file].st_mtime_ns), 1):
        total += files[file].st_size
        if count > 1 and (count > MOST_RUNS or total > MOST_BYTES):
            file.unlink(missing_ok=True)


def latest() -> Path:
    if path := max(folder().glob("*Z-*.json"), default=None):
        return path
    raise LabkitError(f"No run has been kept in {folder()}. Name a saved run, or make one with `labkit run`.")
