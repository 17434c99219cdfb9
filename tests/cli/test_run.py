import os
import signal
import sys

import pytest
from support import load_if_saved, wait_until

pytestmark = pytest.mark.slow

INTROSPECT = """
import os, signal, sys
print(sys.argv, __name__, sys.path, sorted(globals()), input(), "torch" in sys.modules)
print([signal.getsignal(number) for number in range(1, 16)])
print(os.environ["FROM_SITECUSTOMIZE"] == str(os.getpid()))
sys.exit(7)
"""
# At first, labkit treats growth before the first step as loading.
FIRST_STEPS = "import torch\nfor _ in torch.utils.data.DataLoader(range(3)): pass\n"
LEAK = """
import os, time
blocks = []
for step in range(150):
    blocks.append(b"x" * (1_000_000 + step))
    time.sleep(0.02)
"""
LEAK_UNTIL_STOPPED = """
import os, time
blocks = []
while len(blocks) < 1500 and not os.path.exists("stop"):
    blocks.append(b"x" * (1_000_000 + len(blocks)))
    time.sleep(0.02)
"""


@pytest.mark.parametrize("target", [["train.py"], ["-m", "train"]])
def test_job_sees_what_it_would_under_python(shell, target):
    shell.script(INTROSPECT)
    (shell.folder / "site").mkdir()
    shell.script("import os; os.environ['FROM_SITECUSTOMIZE'] = str(os.getpid())", "site/sitecustomize.py")
    options = {"stdin": "typed\n", "env": os.environ | {"PYTHONPATH": str(shell.folder / "site")}}
    arguments = [*target, "--json", "-m", "--", "a b", "--help"]
    plain = shell.run(*arguments, program=[sys.executable], **options)
    watched = shell.run("run", *arguments, **options)
    assert (watched.returncode, watched.stdout) == (7, plain.stdout)
    assert watched.stderr.startswith("labkit: ")


def test_traceback_is_pythons_own(shell):
    shell.script("def fail(): raise KeyError('secret')\nfail()")
    plain = shell.run("train.py", program=[sys.executable])
    watched = shell.run("run", "--json", "report.json", "train.py")
    assert watched.returncode == 1 and watched.stderr.startswith(plain.stderr)
    assert (shell.read_json()["outcome"], shell.read_json()["error"]) == ("error", "KeyError")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_signal_reaches_the_job_once(shell, send, number):
    shell.script(
        f"import signal, time\ngot = []\nsignal.signal({int(number)}, lambda *_: got.append(1))\n"
        "print(flush=True)\nwhile not got: time.sleep(0.01)\ntime.sleep(0.7)\nprint(len(got))"
    )
    # As in the background of a script, SIGINT starts out ignored.
    job = shell.start("run", "train.py", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    job.stdout.readline()
    send(job.pid, number)
    assert (job.stdout.readline(), job.wait(60)) == ("1\n", 0)


@pytest.mark.parametrize(
    ("ending", "code", "outcome"),
    [
        ("", 3, "finished"),
        ("raise ValueError", 1, "error"),
        ("raise KeyboardInterrupt", 130, "interrupted"),
        ("os.kill(os.getpid(), 9)", 137, "killed"),
    ],
)
def test_report_is_written_however_the_job_ends(shell, ending, code, outcome):
    shell.script(LEAK + ending)
    job = shell.run("run", "--strict", "--json", "report.json", "--save", "run.json", "train.py")
    report = shell.read_json()
    (finding,) = report["findings"]
    assert (job.returncode, report["format"], report["outcome"]) == (code, 1, outcome)
    assert (finding["holder"], finding["file"], finding["line"]) == ("blocks", "train.py", 5)
    for saved in ("run.json", "report.json"):
        shown = shell.run("report", saved).stdout.strip()
        assert "`blocks`" in shown and shown in job.stderr


def test_saved_run_survives_the_death_of_labkit_too(shell):
    shell.script(FIRST_STEPS + LEAK + "while True: blocks.append(b'y' * (300_000 + step)); time.sleep(0.05)")
    job = shell.start("run", "--save", "run.json", "train.py")
    path = shell.folder / "run.json"
    wait_until(lambda: (saved := load_if_saved(path)) and saved.report.findings)
    os.killpg(job.pid, signal.SIGKILL)
    shown = shell.run("report", "run.json").stdout
    assert "`blocks`" in shown and "is not complete" in shown


def test_finding_is_provisional_and_withdrawn_when_growth_levels_off(shell):
    shell.script(FIRST_STEPS + LEAK_UNTIL_STOPPED + "input()")
    job = shell.start("run", "--strict", "train.py")
    assert "Provisional" in job.stderr.readline()
    (shell.folder / "stop").touch()
    assert any("Withdrawn: `blocks`" in line for line in job.stderr)
    assert "No leak or hang was found" in job.communicate("\n")[1]
    assert job.returncode == 0


def test_hang_is_reported_and_the_job_is_left_waiting(shell):
    shell.script(
        "import os, time, torch\n"
        "def wait(batch):\n"
        "    while not os.path.exists('go'): time.sleep(0.05)\n"
        "from torch.utils.data import DataLoader\n"
        "list(DataLoader([0], num_workers=1, collate_fn=wait, multiprocessing_context='fork'))"
    )
    job = shell.start("run", "--hang-after", "1", "--json", "report.json", "train.py")
    assert any("train.py:3 in wait" in line for line in job.stderr)
    (shell.folder / "go").touch()
    job.communicate(timeout=120)
    assert (job.returncode, shell.read_json()["findings"]) == (0, [])


def test_html_is_one_file_and_text_stays_text(shell):
    shell.script(LEAK.replace("+ step))", "+ step))  # <script>alert(1)</script>"))
    shell.run("run", "--html", "report.html", "train.py")
    page = (shell.folder / "report.html").read_text()
    assert 'src="data:image/png;base64,' in page and "&lt;script&gt;alert" in page
    assert "<script" not in page and "http" not in page.partition("base64,")[0]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("run", "Name the script"),
        ("run missing.py", "no script missing.py"),
        ("run -u missing.py", "no script missing.py"),
        ("run A=1", "Name the script"),
        ("run --max-memory lots train.py", "'800MB'"),
        ("run --hang-after 0 train.py", "above zero"),
        ("run --hang-after soon train.py", "--help"),
        ("run --save no/run.json train.py", "no such folder"),
        ("run --json train.py train.py", "would overwrite"),
        ("run --json a --save a train.py", "would overwrite"),
        ("report train.py", "not a saved labkit run"),
        ("report missing.json", "missing.json: No such file"),
        ("watch 99999999", "no running process"),
        ("fly", "invalid choice"),
    ],
)
def test_bad_request_gets_one_line(shell, arguments, advice):
    shell.script("print('ran')")
    job = shell.run(*arguments.split())
    assert (job.returncode, job.stdout, job.stderr.count("\n")) == (2, "", 1)
    assert advice in job.stderr
