"""`labkit run` never loses the evidence, and never says more than it knows."""

import json
import os
import signal
import stat
import subprocess
import sys

import pytest
from support import LABKIT, MB, wait_until

import labkit
from labkit.model import kept_runs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("empty_state_folder")]

ENDLESS_LEAK = """\
import time
seen = []
while True:
    seen.append(bytearray(b"x") * 300_000)
    time.sleep(0.02)
"""


def _latest_report():
    return labkit.load().report if list(kept_runs.folder().glob("*.json")) else labkit.Report()


def test_run_is_kept_privately_when_labkit_is_killed_with_the_job(shell):
    shell.script(ENDLESS_LEAK)
    job = shell.start("run", "train.py")
    wait_until(lambda: _latest_report().findings)
    os.killpg(job.pid, signal.SIGKILL)
    shown = shell.run("report").stdout
    assert "`seen`" in shown and "is not complete" in shown and "last seen here" in shown
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (kept_runs.folder(), kept_runs.latest())]
    assert modes == [0o700, 0o600]


def test_monitored_cell_is_kept_when_the_kernel_dies(own_kernel):
    own_kernel.run("%load_ext labkit")
    own_kernel.start(f"%%monitor\n{ENDLESS_LEAK}")
    wait_until(lambda: _latest_report().findings)
    own_kernel.process.kill()
    wait_until(lambda: labkit.load().outcome == "killed")
    report = labkit.load().report
    assert report.findings[0].holder == "seen"
    assert report.last_place.frame.file.startswith("<cell")
    assert report.last_place.frame.source in [line.strip() for line in ENDLESS_LEAK.splitlines() if line]


def test_nothing_is_kept_on_request(shell):
    shell.script("import labkit\nwith labkit.monitor(keep=False): pass")
    assert shell.run("run", "--no-keep", "train.py").returncode == 0
    assert "No run has been kept" in shell.run("report").stderr


@pytest.mark.parametrize(("constant", "value"), [("MOST_RUNS", 3), ("MOST_BYTES", 35_000)])
def test_kept_runs_are_bounded_and_the_latest_stays(monkeypatch, constant, value):
    monkeypatch.setattr(kept_runs, constant, value)
    for number in range(6):
        path = kept_runs.new_path()
        kept_runs.keep(labkit.Trace(label=str(number) * 10_000), path)
        os.utime(path, (number, number))
    assert len(list(kept_runs.folder().iterdir())) == 3 and labkit.load().trace.label[0] == "5"


@pytest.mark.parametrize("ending", ["raise ValueError", "import ctypes; ctypes.string_at(0)"])
def test_failure_gets_its_line_and_is_not_called_healthy(shell, ending):
    shell.script(f"def fail():\n    {ending}\nfail()")
    job = shell.run("run", "--html", "report.html", "train.py")
    page = (shell.folder / "report.html").read_text()
    assert (
        "It was at this line" in job.stderr
        and "train.py:2" in job.stderr
        and "No leak or hang" not in job.stderr
    )
    assert "train.py:2" in page and "Started at 2" in page


def test_job_that_is_killed_while_it_hangs_gets_its_line_and_is_not_called_healthy(shell):
    shell.script("import threading\nthreading.Event().wait()")
    job = shell.start("run", "train.py")
    wait_until(lambda: any("made no step" in part for part in _latest_report().not_checked))
    job.terminate()
    shown = job.communicate(timeout=60)[1]
    assert "train.py:2" in shown and "a hang of the main process" in shown and "No leak or hang" not in shown


def test_no_samples_is_not_measured_and_fails_strict(shell):
    shell.script("pass")
    blind = "import sys, labkit.cli.main as m, labkit.recording.sampler as s\n"
    blind += "s.read_memory = lambda *_, **__: None\nsys.exit(m.main())"
    job = shell.run("run", "--strict", "train.py", program=[sys.executable, "-c", blind])
    assert job.returncode == 3 and "Not measured" in job.stderr and "no sample" in job.stderr
    assert shell.run("run", "--strict", "train.py").returncode == 0


def test_budget_is_enforced_while_the_job_keeps_the_gil(shell):
    shell.script(
        "import itertools\nrows = list(map(bytes.upper, itertools.repeat(b'x' * 1000, 3_000_000)))\ninput()"
    )
    measure = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
    )
    job = shell.run(
        "run", "--max-memory", "100MB", "train.py", program=[sys.executable, "-c", measure, *LABKIT]
    )
    assert int(job.stdout) * 1024 < 1200 * MB  # of 3 GB
    assert "stopped at the memory budget" in job.stderr and "train.py:2" in job.stderr


PREFETCH = """\
import threading, torch
torch.multiprocessing.set_sharing_strategy("{strategy}")
loader = torch.utils.data.DataLoader(
    range(99), collate_fn=lambda _: torch.ones(2_500_000), num_workers=1, prefetch_factor={batches},
    multiprocessing_context="fork")
batches = iter(loader)
threading.Event().wait()
"""


def test_budget_counts_batches_that_wait_in_shared_memory(shell):
    shell.script(PREFETCH.format(strategy="file_descriptor", batches=80))
    if os.statvfs("/dev/shm").f_bavail * os.statvfs("/dev/shm").f_frsize < 900 * MB:
        pytest.skip("needs 900 MB in /dev/shm")
    job = shell.start("run", "--max-memory", "750MB", "train.py")
    assert "stopped at the memory budget" in job.communicate(timeout=120)[1]


def test_report_to_standard_output_keeps_the_log(shell):
    shell.script("print('accuracy 0.93')")
    log = shell.folder / "out.log"
    log.write_text("yesterday\n")
    with log.open("a") as file:
        subprocess.run([*LABKIT, "run", "--json", "/dev/stdout", "train.py"], cwd=shell.folder, stdout=file)
    before, brace, rest = log.read_text().partition("{")
    assert before == "yesterday\naccuracy 0.93\n" and json.loads(brace + rest)["outcome"] == "finished"


def test_values_and_control_characters_stay_out_of_reports(shell, monkeypatch):
    monkeypatch.setenv("TOKEN", "hf_madeUpToken42")
    name = os.fsdecode(b"caf\xe9.py")
    shell.script(
        "import os\nlog = {'calls': {os.environ['TOKEN']: []}}\n"
        "for _ in range(200):\n    sum(range(1_200_000))\n"
        "    log['calls'][os.environ['TOKEN']].append(bytearray(b'x') * 1_000_000)  # \x1b[31m\n",
        name,
    )
    job = shell.run("run", "--save", "run.json", "--html", "report.html", name)
    texts = [job.stderr, *((shell.folder / file).read_text() for file in ("run.json", "report.html"))]
    assert not any("madeUp" in text or "\x1b" in text for text in texts)
    assert '`log["calls"][<key 1>]`' in job.stderr and "caf\\xe9.py:5" in job.stderr
