"""Signals and job control reach the job as they do without labkit."""

import os
import shlex
import signal

import pexpect
import pytest
from support import LABKIT

pytestmark = pytest.mark.slow

RUN = shlex.join([*LABKIT, "run"])


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_every_signal_that_a_job_can_catch_reaches_it_once(shell, send):
    numbers = [signal.SIGXCPU, signal.SIGABRT, signal.SIGWINCH, signal.SIGTSTP, signal.SIGRTMIN + 1]
    shell.script(
        f"import signal\nnumbers = {[*map(int, numbers), 15]}\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, numbers)\n"
        "print(flush=True)\nwhile (got := signal.sigwait(numbers)) != 15: print(int(got), flush=True)"
    )
    job = shell.start("run", "train.py")
    job.stdout.readline()
    for number in numbers:
        send(job.pid, number)
        assert job.stdout.readline() == f"{int(number)}\n"
    job.terminate()
    assert (job.stdout.read(), job.wait(60)) == ("", 0)


def test_reader_sees_the_end_when_the_job_closes_its_output(shell):
    shell.script("import os, sys\nos.close(1)\nsys.stdin.read()")
    job = shell.start("run", "train.py")
    assert job.stdout.read() == "" and job.poll() is None
    job.stdin.close()
    assert job.wait(60) == 0


@pytest.fixture
def terminal(tmp_path):
    environment = os.environ | {"PS1": "PROMPT> ", "HISTFILE": "", "TERM": "dumb"}
    with pexpect.spawn(
        "bash --norc -i",
        cwd=tmp_path,
        env=environment,
        encoding="utf8",
        timeout=90,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background pytest ignores it
    ) as bash:
        bash.expect("PROMPT> ")
        yield bash


@pytest.mark.parametrize("start", ["", "os.setpgrp()"])
def test_ctrl_c_ends_the_job_and_the_shells_loop(shell, terminal, start):
    shell.script(f"import os, sys, time\n{start}\nprint('READY', sys.argv[1], flush=True)\ntime.sleep(600)")
    terminal.sendline(f"for i in 1 2; do {RUN} train.py $i; done")
    terminal.expect("READY 1")
    terminal.sendintr()
    assert terminal.expect(["PROMPT> ", "READY 2"]) == 0 and "interrupted" in terminal.before


@pytest.mark.parametrize("start", ["", "os.setpgrp()"])
def test_ctrl_z_and_fg_and_the_keyboard_work(shell, terminal, start):
    shell.script(f"import os\n{start}\nfor _ in range(2): print('GOT', input('READY').upper())")
    terminal.sendline(f"{RUN} train.py")
    terminal.expect("READY")
    terminal.sendline("one")
    terminal.expect("GOT ONE.*READY")
    terminal.sendcontrol("z")
    terminal.expect("Stopped.*PROMPT> ")
    terminal.sendline("fg")
    terminal.expect("train.py")
    terminal.sendline("two")
    terminal.expect("GOT TWO.*finished.*PROMPT> ")
