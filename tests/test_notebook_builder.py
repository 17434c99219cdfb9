"""scripts/notebooks.py, on small lessons in a real kernel."""

from pathlib import Path

import nbformat
import pytest

from scripts.notebooks import main

LESSON = """\
# %% [markdown]
# # A lesson

# %% tags=["first"]
import os

import ipywidgets
from IPython.display import display

print("in", flush=True)
print(os.path.basename(os.getcwd()))
handle = display(ipywidgets.IntSlider(), display_id=True)
print("after")
handle.update(42)
"""


@pytest.fixture
def twin(tmp_path: Path) -> Path:
    path = tmp_path / "lessons" / "source" / "01_lesson.py"
    path.parent.mkdir(parents=True)
    path.write_text(LESSON)
    return path


def run(twin: Path, *arguments: str) -> int:
    return main(["--folder", str(twin.parents[1]), *arguments])


@pytest.mark.slow
def test_build_saves_final_outputs_and_repeats_byte_for_byte(twin: Path) -> None:
    target = twin.parents[1] / "01_lesson.ipynb"
    twin.with_name("02_other.py").write_text("# %%\n1 / 0\n")
    assert run(twin, "build", "01") == 0
    first = target.read_bytes()

    notebook = nbformat.read(target, as_version=4)
    cell = notebook.cells[1]
    shown = [output.get("text") or output.data for output in cell.outputs]
    assert shown == ["in\nlessons\n", {"text/plain": "42"}, "after\n"]
    assert cell.metadata == {"tags": ["first"]}
    assert "widgets" not in notebook.metadata

    assert run(twin, "build", "01") == 0
    assert target.read_bytes() == first


@pytest.mark.slow
def test_failing_cell_keeps_the_old_notebook(twin: Path, capsys: pytest.CaptureFixture[str]) -> None:
    target = twin.parents[1] / "01_lesson.ipynb"
    target.write_text("old")
    twin.write_text("# %%\n1 / 0\n")
    assert run(twin, "build") == 1
    assert target.read_text() == "old"
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_edits_in_the_notebook_reach_the_twin(twin: Path) -> None:
    cell = nbformat.v4.new_code_cell("edited = True", metadata={"tags": ["kept"], "scrolled": True})
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), twin.parents[1] / "01_lesson.ipynb")
    assert run(twin, "twin", "01") == 0
    assert twin.read_text() == '# %% tags=["kept"]\nedited = True\n'


def test_unknown_name_is_refused(twin: Path) -> None:
    with pytest.raises(SystemExit, match=r"Nothing matches .*07"):
        run(twin, "build", "07")
