"""The live plot outlasts `clear_output`, and the user's own output is as it would be without labkit."""

import pytest

pytestmark = pytest.mark.slow

SETUP = """
import threading, ipywidgets
from IPython.display import clear_output
%load_ext labkit

def hooks():
    shell = get_ipython()
    return vars(shell.kernel.session).get("send"), list(shell.events.callbacks["post_run_cell"])

before = hooks()
"""
LOOP = "with labkit.monitor():\n    for step in range(3):\n        "
# A cell, and what it shows in the end.
CELLS = {
    "waiting": (LOOP + "clear_output(wait=True); print(step)", "figure 2 report"),
    "at once": (LOOP + "clear_output(); print(step)", "figure 2 report"),
    "at once, last": (LOOP + "print(step); clear_output()", "figure report"),
    "waiting, last": (LOOP + "display(step); clear_output(wait=True)", "figure 2 report"),
    "waiting past the end": (LOOP + "print(step); clear_output(wait=True)\nprint(9)", "figure report 9"),
    "error": (LOOP + "print(step); clear_output(wait=True); 1 / 0", "figure report error"),
    "magic": ("%%monitor\nprint(1); clear_output(wait=True)\n7", "figure report 7"),
    "thread": (
        LOOP + "thread = threading.Thread(target=clear_output); thread.start(); thread.join(); print(step)",
        "figure 2 report",
    ),
    "nested": (
        "with labkit.monitor(), labkit.monitor():\n    print(1); clear_output(wait=True); print(2)",
        "figure figure 2 report report",
    ),
    "widget": (
        "box = ipywidgets.Output()\n" + LOOP + "print(step); box.clear_output()",
        "figure 0 1 2 report",
    ),
}


def screens(kernel, cell):
    """What a notebook shows after each message of the cell."""
    request = kernel.client.execute(cell, stop_on_error=False)
    shown, is_clear_due, is_captured = [], False, False
    while True:
        message = kernel.client.get_iopub_msg(timeout=180)
        kind, content = message["msg_type"], message["content"]
        if message["parent_header"].get("msg_id") != request:
            continue
        name = content.get("transient", {}).get("display_id")
        if kind == "status" and content["execution_state"] == "idle":
            return
        if kind == "comm_msg":
            is_captured = content["data"].get("state", {}).get("msg_id", is_captured)
        elif is_captured:
            assert kind == "clear_output", "nothing of labkit's belongs in the user's widget"
        elif kind == "clear_output":
            is_clear_due = content["wait"]
            shown = shown if is_clear_due else []
        elif kind == "update_display_data":
            shown = [(old, word_for(content) if old == name else word) for old, word in shown]
        elif kind in ("stream", "display_data", "execute_result", "error"):
            shown, is_clear_due = [*([] if is_clear_due else shown), (name, word_for(content))], False
        yield " ".join(" ".join(word for _, word in shown).split())


def word_for(content):
    data = content.get("data", {})
    words = {"application/vnd.jupyter.widget-view+json": "live", "image/png": "figure", "text/html": "report"}
    text = content.get("text") or data.get("text/plain", "error")
    return next((word for form, word in words.items() if form in data), text)


@pytest.mark.parametrize("name", CELLS)
def test_cell_ends_with_one_figure_the_report_and_the_users_output(kernel, name):
    cell, expected = CELLS[name]
    kernel.run(SETUP)
    seen = list(screens(kernel, cell))
    assert seen[-1] == expected
    if "2" in expected:
        assert any(screen.startswith("live") and screen.endswith("2") for screen in seen)
    assert kernel.run("hooks() == before") == "True"
