"""Skipped cells, and the messages of assertions. `make twice` tests cells that are run again."""

import ast
import builtins
import re

import jupytext
import nbformat
import pytest
from nbclient import NotebookClient

from labkit.course.cells import defined_names, needed_names, read_cells
from labkit.model.lessons import lesson_files
from scripts.notebooks import twin_of

each_lesson = pytest.mark.parametrize("path", lesson_files(), ids=lambda path: path.stem)


def test_all_twelve_lessons_are_found():
    assert len(lesson_files()) == 12


@each_lesson
def test_each_name_that_a_cell_needs_comes_from_one_earlier_cell(path):
    """Otherwise a skipped cell would go unnoticed, and an older value would be used."""
    sources = [cell.source for cell in jupytext.read(twin_of(path)).cells if cell.cell_type == "code"]
    defined = [defined_names(source) for source in sources]
    for index, source in enumerate(sources):
        for name in needed_names(source) - vars(builtins).keys() - {"labkit"}:
            places = [place for place, names in enumerate(defined) if name in names]
            assert len(places) == 1 and places[0] < index, f"{name} in {source[:60]!r}"


@each_lesson
def test_each_assertion_has_a_full_sentence(path):
    tree = ast.parse(twin_of(path).read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert):
            message = ast.unparse(node.msg) if node.msg else ""
            assert re.fullmatch(r"""f?['"]+[A-Z]\S*( \S+){3,}\.['"]+""", message), f"line {node.lineno}"


def test_names_in_functions_are_needed_and_local_ones_are_not():
    source = "import os\nsizes = [size for size in given]\ndef run(step):\n    return step, model, os"
    assert (needed_names(source), defined_names(source)) == ({"given", "model"}, {"os", "sizes", "run"})
    assert defined_names("%%monitor run --label x\ntrain()") == {"run"}


@pytest.mark.slow
def test_skipped_cell_is_named_and_the_users_own_cells_are_left_alone():
    cells = read_cells(lesson_files()[3])
    trial, report = (next(c for c in cells if c.source.startswith(s)) for s in ("broken =", "broken.report"))
    edited = nbformat.v4.new_code_cell("print('ran')\n" + trial.source)
    sources = [cells[0].source, cells[1].source, report.source, "def mine():\n    return broken", "broken"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    # nbclient sends no cell ids, as JupyterLab does.
    run_edited = f"get_ipython().run_cell({edited.source!r}, cell_id={trial.id!r});"
    notebook.cells.append(nbformat.v4.new_code_cell(run_edited))
    NotebookClient(notebook, timeout=300, allow_errors=True).execute()
    skipped, own_function, own_mistake, after_edit = (cell.outputs for cell in notebook.cells[2:])
    text = "\n".join(skipped[0].traceback)
    assert "`broken`" in text and '"Run it"' in text and trial.first_line in text and "Traceback" not in text
    assert own_function == [] and own_mistake[0].ename == "NameError"
    assert len(after_edit) == 1 and "class Net(nn.Module):" in after_edit[0].evalue
