import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture
def scratch():
    """The temporary folder of the scripts that `start_script` starts."""
    with tempfile.TemporaryDirectory() as folder:  # pytest's are too long for a fork server's socket
        yield Path(folder)


@pytest.fixture
def start_script(tmp_path, scratch):
    """Start source code in a new interpreter. It and its workers end with the test."""
    started = []

    def start(source, *arguments):
        script = tmp_path / f"script_{len(started)}.py"
        script.write_text(textwrap.dedent(source))
        process = subprocess.Popen(
            [sys.executable, script, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(REPOSITORY), "TMPDIR": str(scratch)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        if process.returncode is None:  # once it is reaped, its id may be another's
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


@pytest.fixture
def run_script(start_script):
    """Run source code in a new interpreter, and return the words that it printed."""

    def run(source, *arguments):
        process = start_script(source, *arguments)
        output, _ = process.communicate(timeout=180)
        assert process.returncode == 0
        return output.split()

    return run
