"""The committed notebooks agree with their twins and read well without a kernel."""

import re
from collections.abc import Iterator
from pathlib import Path

import jupytext
import nbformat
import pytest
from nbformat import NotebookNode

from scripts.notebooks import NOTEBOOKS, normalize, notebook_of, twin_of

SAVED = sorted(NOTEBOOKS.glob("*.ipynb"))
REBUILD = "run `make notebooks`"
MACHINE_PATH = re.compile(
    r"(?<![\w.])/(?:home|root|tmp|work|Users|opt|private|var/folders)/|(?:site|dist)-packages|\b[A-Z]:\\\w"
)

each_notebook = pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)


def read(path: Path) -> NotebookNode:
    return nbformat.read(path, as_version=4)


def code_cells(path: Path) -> list[NotebookNode]:
    return [cell for cell in read(path).cells if cell.cell_type == "code" and cell.source.strip()]


def outputs(path: Path) -> list[NotebookNode]:
    return [output for cell in code_cells(path) for output in cell.outputs]


def texts(output: NotebookNode) -> Iterator[str]:
    yield output.get("text", "")
    yield from output.get("traceback", [])
    for mime_type, content in output.get("data", {}).items():
        if mime_type not in ("image/png", "image/jpeg"):  # base64 can spell anything
            yield str(content)


def test_notebooks_and_twins_come_in_pairs() -> None:
    assert SAVED, REBUILD
    assert sorted(notebook_of(twin) for twin in NOTEBOOKS.glob("source/*.py")) == SAVED


@each_notebook
def test_twin_agrees(path: Path) -> None:
    def cells(notebook: NotebookNode) -> list[tuple[str, str, NotebookNode]]:
        return [(cell.cell_type, cell.source, cell.metadata) for cell in normalize(notebook).cells]

    twin = jupytext.read(twin_of(path), fmt="py:percent")
    assert cells(read(path)) == cells(twin), f"{REBUILD}, or `make twins` to keep the notebook's edits"


@each_notebook
def test_is_valid_and_has_no_widget_state_timings_or_machine_metadata(path: Path) -> None:
    saved, clean = read(path), normalize(read(path))
    nbformat.validate(saved)
    assert saved.metadata == clean.metadata, REBUILD
    assert [cell.metadata for cell in saved.cells] == [cell.metadata for cell in clean.cells], REBUILD


@each_notebook
def test_every_cell_ran_in_order(path: Path) -> None:
    counts = [cell.execution_count for cell in code_cells(path)]
    assert counts, "a lesson runs code"
    assert counts == list(range(1, len(counts) + 1)), REBUILD


@each_notebook
def test_no_cell_failed(path: Path) -> None:
    assert [output.ename for output in outputs(path) if output.output_type == "error"] == []


@each_notebook
def test_no_output_needs_a_kernel(path: Path) -> None:
    mime_types = {mime_type for output in outputs(path) for mime_type in output.get("data", {})}
    assert "application/vnd.jupyter.widget-view+json" not in mime_types


@each_notebook
def test_outputs_name_no_machine_path(path: Path) -> None:
    lines = [line for output in outputs(path) for text in texts(output) for line in text.splitlines()]
    # A colour code ends in a letter, which would hide the start of a path from the pattern.
    assert [line for line in lines if MACHINE_PATH.search(re.sub(r"\x1b\[[\d;]*m", "", line))] == []
