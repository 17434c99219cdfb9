"""Write copies of the notebooks in which each code cell stands twice, as if a student ran each one again."""

import argparse
import re
from pathlib import Path

import nbformat

# These calls take most of a lesson's time. They work in child processes, and leave the kernel as it is.
STARTS_TRIALS = re.compile(r"labkit\.(trial|compare|fit)\(|course\.(check|investigate)\(")


def with_cells_twice(path: Path, trials_once: bool) -> nbformat.NotebookNode:
    cells = []
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "code":
            times = 1 if trials_once and STARTS_TRIALS.search(cell.source) else 2
            cells += [nbformat.v4.new_code_cell(cell.source) for _ in range(times)]
    return nbformat.v4.new_notebook(cells=cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the copies go")
    parser.add_argument("notebooks", type=Path, nargs="+")
    parser.add_argument("--trials-once", action="store_true", help="do not repeat cells that start trials")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for path in options.notebooks:
        nbformat.write(with_cells_twice(path, options.trials_once), options.folder / path.name)


if __name__ == "__main__":
    main()
