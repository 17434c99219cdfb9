"""A kernel that behaves as Colab's is said to: it drops widget updates that come from threads.

CI also runs this with Colab's versions of ipykernel and ipywidgets. Colab itself is not run.
"""

import re
import subprocess
import tomllib
import venv
from pathlib import Path

import pytest
from support import wait_until

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
WIDGET = "application/vnd.jupyter.widget-view+json"

LIKE_COLAB = """
import os, signal, sys, threading, time, types, ipywidgets
sys.modules["google.colab"] = types.ModuleType("google.colab")
send, images = ipywidgets.Widget._send, []

def send_from_main_thread(widget, *args, **kwargs):
    if threading.current_thread() is threading.main_thread():
        send(widget, *args, **kwargs)
        if isinstance(widget, ipywidgets.Image):
            images.append(widget.value)
            if len(set(images)) == 3:
                open("seen", "w").close()

ipywidgets.Widget._send = send_from_main_thread

def train(width=1):
    kept = []
    for _ in DataLoader(range(6000)):
        kept.append(torch.ones(10_000))
        time.sleep(0.01)
        if os.path.exists("seen"):
            return os.remove("seen") or "the plot moved"
"""


@pytest.fixture(scope="module")
def colab(kernel):
    kernel.run(LIKE_COLAB)
    return kernel


@pytest.mark.parametrize(
    "cell", ["result = labkit.trial(train).value", "with labkit.monitor():\n    result = train()"]
)
def test_plot_moves_and_ends_as_a_picture(colab, cell):
    colab.start(f"images.clear()\n{cell}\nprint(result)")
    outputs = [content for _, content in colab.outputs()]
    assert outputs[-1].get("text") == "the plot moved\n", outputs
    assert "image/png" in outputs[0]["data"] and WIDGET not in outputs[0]["data"]


def test_panel_draws_and_is_stopped_by_an_interrupt(colab):
    colab.start("images.clear()\npanel = labkit.explore(train, width=[1, 2])\npanel")
    assert WIDGET in colab.outputs()[0][1]["data"]
    assert colab.run("panel._panel._start.click()\npanel.runs[-1].value") == "'the plot moved'"
    interrupt = (
        "def interrupt(width, pid=os.getpid()):\n    os.kill(pid, signal.SIGINT)\n    time.sleep(60)\n"
    )
    click = "panel = labkit.explore(interrupt, width=[1])\npanel._panel._start.click()\n"
    assert colab.run(f"{interrupt}{click}panel.runs[-1].outcome") == "'interrupted'"


ENDLESS_PANEL = """
import pathlib, time, labkit, labkit.views.kernel
labkit.views.kernel.hears_clicks_while_busy = lambda shell: False  # as in ipykernel 6

def endless(width=1):
    pathlib.Path("started").touch()
    time.sleep(600)

panels = [*globals().get("panels", []), labkit.explore(endless, width=[1])]
panel = panels[0]._panel
panel._start.observe(lambda change: change.new or pathlib.Path("ended").touch(), "disabled")
"""


def test_where_a_busy_kernel_cannot_hear_stop_the_panel_says_so_and_can_be_stopped(own_kernel):
    def wait_for(name):
        wait_until((own_kernel.folder / name).exists)
        (own_kernel.folder / name).unlink()

    def start():
        own_kernel.run("panel._start.click()")
        wait_for("started")

    own_kernel.run(ENDLESS_PANEL)
    start()
    assert "cannot hear Stop" in own_kernel.run("panel._notice.value")
    own_kernel.start("pathlib.Path('busy').touch()\nwhile True: time.sleep(0.1)")
    wait_for("busy")
    own_kernel.manager.interrupt_kernel()
    wait_for("ended")
    assert own_kernel.outputs()[-1][1]["ename"] == "KeyboardInterrupt"
    assert "cannot hear Stop" not in own_kernel.run("panel._notice.value")

    start()
    own_kernel.manager.interrupt_kernel()  # no cell is running
    wait_for("ended")

    start()
    own_kernel.run(ENDLESS_PANEL)
    wait_for("ended")
    assert own_kernel.run("[run.outcome for run in panels[0].runs]") == str(["interrupted"] * 3)


def test_first_cell_of_each_lesson_says_how_to_install_only_where_that_is_needed(tmp_path, colab):
    twins = sorted(ROOT.glob("notebooks/source/*.py"))
    (cell,) = {
        re.search(r"^# %%\n(.*?)^# %%", twin.read_text(), re.DOTALL | re.MULTILINE)[1] for twin in twins
    }
    assert colab.run(cell) == ""
    venv.create(tmp_path)
    advice = subprocess.check_output([tmp_path / "bin/python", "-I", "-c", cell], text=True)
    added = re.search(r"%pip install --no-deps WHERE (.*)", advice)[1].split()
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert set(added) < {re.match(r"[\w-]+", line)[0] for line in needed}
