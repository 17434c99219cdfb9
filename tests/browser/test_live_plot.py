"""The live plot, as a person sees it in JupyterLab."""

import nbformat
import pytest
from browser.driver import IMAGE_WIDTH, NotebookTab
from browser.server import Server
from playwright.sync_api import Browser

from scripts.notebooks import METADATA

pytestmark = [pytest.mark.browser, pytest.mark.timeout(600)]

# The loop ends only when the test says so: whatever is seen before that is seen while it runs.
SETUP = """\
import time
from pathlib import Path

import torch
from IPython.display import clear_output

import labkit


def train(clears=False):
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    kept = []
    while not Path("{name}.stop").exists():
        optimizer.zero_grad()
        model(torch.randn(4, 8)).square().mean().backward()
        optimizer.step()
        kept.append(torch.ones(10_000))
        Path("{name}.stepped").touch()
        if clears and len(kept) % 10 == 1:  # a busy browser would fall ever further behind at each step
            clear_output(wait=True)
            print("step", len(kept), flush=True)
        time.sleep(0.02)
"""
CELLS = {
    "trial": "run = labkit.trial(train)",
    "monitor": "with labkit.monitor():\n    train()",
    "clearing": "print('before')\nwith labkit.monitor():\n    train(clears=True)",
}


@pytest.mark.parametrize("name", CELLS)
def test_plot_moves_during_the_cell_and_stays_after_reopening(
    browser: Browser, lab: Server, name: str
) -> None:
    path = lab.root / f"{name}.ipynb"
    cells = [nbformat.v4.new_code_cell(source) for source in (SETUP.format(name=name), CELLS[name])]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=METADATA), path)

    tab = NotebookTab(browser, lab, path.name)
    tab.run_all()
    try:
        picture = tab.next_live_picture()
        while not path.with_suffix(".stepped").exists():  # pictures drawn during start-up do not count
            picture = tab.next_live_picture(picture)
        pictures = {picture}
        while len(pictures) < 4:
            picture = tab.next_live_picture(picture)
            pictures.add(picture)
        assert tab.live_plots.is_visible()
        assert tab.running_cells.count() == 1
    finally:
        path.with_suffix(".stop").touch()
    tab.wait_until_done()
    assert tab.errors() == []
    tab.live_plots.wait_for(state="detached")
    tab.figures.first.wait_for()
    assert tab.figures.count() == 1
    final_figure = tab.figures.first.get_attribute("src")
    tab.save()
    tab.close()

    assert "widget-view" not in path.read_text(encoding="utf-8")
    reopened = NotebookTab(browser, lab, path.name)
    figure = reopened.figures.first
    figure.wait_for()
    assert figure.get_attribute("src") == final_figure
    assert figure.evaluate(IMAGE_WIDTH) > 0
    reopened.close()
