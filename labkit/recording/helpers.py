"""Start one of labkit's own processes, with a channel to it."""

import socket
import subprocess
import sys
from pathlib import Path

from labkit.probe.channel import Channel
from labkit.recording.links import require_unix
from labkit.system.processes import HELPER_MARK

# labkit may be importable only through sys.path, and -P keeps a user's `random.py` from shadowing ours.
_BOOTSTRAP = (
    "import runpy, sys; sys.path.append(sys.argv.pop()); "
    "runpy.run_module(sys.argv.pop(), run_name='__main__', alter_sys=True)"
)


def start_helper(module: str) -> tuple["subprocess.Popen[bytes]", Channel]:
    """Run `module` with its end of the channel as `sys.argv[1]`, out of reach of Ctrl-C."""
    require_unix()
    ours, theirs = socket.socketpair()
    home = str(Path(__file__).parents[2])
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", HELPER_MARK, "-c", _BOOTSTRAP, str(theirs.fileno()), module, home],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
    return process, Channel(ours)
