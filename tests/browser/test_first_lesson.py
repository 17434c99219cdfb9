"""Both ways to start JupyterLab open the first lesson."""

import sys
from pathlib import Path

import pytest
from browser.server import TIMEOUT_SECONDS, jupyter_lab
from support import LABKIT

pytestmark = pytest.mark.browser
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("program", ["labkit", "make"])
def test_lab_opens_lesson_00(browser, tmp_path, program):
    root, command = {
        "labkit": (tmp_path, [*LABKIT, "lab", str(tmp_path)]),
        "make": (ROOT / "notebooks", ["make", "-C", str(ROOT), "lab", f"USE={sys.prefix}"]),
    }[program]
    with jupyter_lab(root, command=command) as server:
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{server.port}/?token={server.token}", timeout=TIMEOUT_SECONDS * 1000)
        page.locator(".jp-NotebookPanel").wait_for(timeout=TIMEOUT_SECONDS * 1000)
        assert page.evaluate("window.jupyterapp.shell.currentWidget.context.path") == "00_start_here.ipynb"
        page.close()
