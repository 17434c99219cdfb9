import nbformat
import pytest
from browser.driver import NotebookTab

from scripts.notebooks import METADATA

pytestmark = [pytest.mark.browser, pytest.mark.timeout(600)]

CELL = """\
import time, labkit

def keep(megabytes=0):
    kept = []
    while True:
        kept.append(b"x" * (megabytes * 10**6 + len(kept)))
        time.sleep(0.02)

labkit.explore(keep, megabytes=[0, 10], max_memory="500MB")
"""


def test_start_stop_a_knob_and_the_budget(browser, lab):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)], metadata=METADATA)
    nbformat.write(notebook, lab.root / "explore.ipynb")
    tab = NotebookTab(browser, lab, "explore.ipynb")
    tab.run_all()
    tab.wait_until_done()
    panel = tab.live_plots
    start, stop = (panel.locator("button", has_text=name) for name in ("Start", "Stop"))
    start.click()
    panel.get_by_text("megabytes=0: running").wait_for()
    stop.click()
    panel.get_by_text("megabytes=0: interrupted").wait_for()
    panel.locator(".noUi-handle").press("ArrowRight")
    panel.locator(".widget-readout", has_text="10").wait_for()
    start.click()
    panel.get_by_text("megabytes=10: stopped at the memory budget").wait_for()
    assert panel.locator("img").is_visible() and tab.errors() == []
    tab.close()
