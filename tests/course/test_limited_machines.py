"""Small seats, shared hosts, and machines that cannot show a failure."""

import os
import sys

import pytest
from support import lesson_twin

import labkit
from labkit import course
from labkit.course.recordings import replayed_runs
from labkit.system import abilities
from labkit.views.figure import Plotter

STUDENT = """
import os, sys, tempfile, time, labkit

def work(megabytes):
    kept = b"x" * megabytes * 10**6
    open(f"ready-{megabytes}", "w").close()
    while sum(name.startswith("ready") for name in os.listdir()) < 2:
        time.sleep(0.02)
    time.sleep(1)
    return tempfile.gettempdir()

run = labkit.trial(work, args=(int(sys.argv[1]),))
print(run.value, run.trace.growth // 10**6, max(len(sample.processes) for sample in run.trace.samples))
"""


@pytest.fixture(autouse=True)
def _no_replay_afterwards():
    yield
    replayed_runs.clear()


def test_lesson_halves_its_sizes_when_memory_is_low(monkeypatch, capsys):
    monkeypatch.setenv("MEM_LIMIT", "1300000000")
    assert course.fit_to_memory() == (0.5, 900_000_000)
    assert "half the sizes" in capsys.readouterr().out


@pytest.mark.slow
def test_two_students_at_once_see_only_their_own(shell):
    shell.script(STUDENT)
    jobs = [shell.start("train.py", size, program=[sys.executable]) for size in (1, 300)]
    (folder, small, count), (other, large, _) = (job.communicate(timeout=180)[0].split() for job in jobs)
    assert folder != other and count == "1" and int(small) < 100 < 250 < int(large)


def test_without_pss_the_reason_is_given_and_runs_are_labelled_recordings(monkeypatch, capsys):
    monkeypatch.setattr(abilities, "read_memory", lambda pid: None)
    assert not course.begin("01")
    assert "which pages processes share" in capsys.readouterr().out
    run = labkit.trial(lambda: 1 / 0, label="broken: 4 workers")
    assert run.report.findings[0].cause == "worker-copy-on-write" and "A recording" in str(run)
    assert [text.get_text() for text in Plotter().draw([run.trace]).texts] == ["RECORDING"]


@pytest.mark.slow
@pytest.mark.parametrize("lesson", ["01", "02", "06"])
def test_replayed_lesson_goes_on_to_its_end_without_a_trial(shell, lesson):
    twin = lesson_twin(lesson)
    shell.script(f"import labkit.api.trial\ndel labkit.api.trial.ForkedCall\n{twin.read_text()}")
    result = shell.run("train.py", program=[sys.executable], env=os.environ | {"LABKIT_REPLAY": "1"})
    assert result.returncode == 0 and "A recording of a real run" in result.stderr, result.stderr
