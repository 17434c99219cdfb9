import contextlib
import os
import signal
import subprocess
import sys

import pytest

LABKIT = (sys.executable, "-m", "labkit")


class Shell:
    """Runs commands in one folder, each in a session of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def script(self, code, name="train.py"):
        (self.folder / name).write_text(code)

    def start(self, *arguments, program=LABKIT, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*program, *map(str, arguments)]
        self.started.append(
            subprocess.Popen(command, cwd=self.folder, text=True, start_new_session=True, **pipes, **options)
        )
        return self.started[-1]

    def run(self, *arguments, stdin="", **options):
        job = self.start(*arguments, **options)
        stdout, stderr = job.communicate(stdin, timeout=180)
        return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    for job in shell.started:
        with job, contextlib.suppress(ProcessLookupError):
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)
