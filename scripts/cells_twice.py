"""Write copies of the notebooks in which every code cell stands twice, as if a student ran each one again."""

import sys
from pathlib import Path

import nbformat


def with_cells_twice(path: Path) -> nbformat.NotebookNode:
    sources = [cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    return nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(source) for source in sources for _ in range(2)]
    )


if __name__ == "__main__":
    folder, *notebooks = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in notebooks:
        nbformat.write(with_cells_twice(notebook), folder / notebook.name)
