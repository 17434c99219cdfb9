"""Photograph a notebook in real JupyterLab, page by page. The notebook's file is not changed."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from browser.driver import NO_CHROMIUM, NotebookTab, chromium, find_chromium
from browser.server import jupyter_lab

SHOW_RUNNING_CELL = "cells => cells[0]?.scrollIntoView({block: 'end'})"


def shoot_run(tab: NotebookTab, every: float, prefix: Path) -> None:
    tab.run_all()
    number = 0
    while tab.is_running():
        tab.page.wait_for_timeout(every * 1000)
        tab.running_cells.evaluate_all(SHOW_RUNNING_CELL)
        number += 1
        save(Path(f"{prefix}-run-{number:03}.png"), tab.page.screenshot())


def save(path: Path, png: bytes) -> None:
    path.write_bytes(png)
    print(path, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebook", type=Path)
    parser.add_argument("folder", type=Path, help="where the PNG files go")
    parser.add_argument("--theme", choices=["light", "dark"], default="light")
    parser.add_argument("--run", action="store_true", help="run all cells first, with shots meanwhile")
    parser.add_argument("--every", type=float, default=3, help="seconds between shots during the run")
    parser.add_argument("--width", type=int, default=1200)
    parser.add_argument("--height", type=int, default=1400)
    options = parser.parse_args()
    notebook = options.notebook.resolve()
    if notebook.suffix != ".ipynb" or not notebook.is_file():
        parser.error(f"{options.notebook} is not a notebook")
    if find_chromium() is None:
        parser.error(NO_CHROMIUM)

    options.folder.mkdir(parents=True, exist_ok=True)
    prefix = options.folder / f"{notebook.stem}-{options.theme}"
    with jupyter_lab(notebook.parent, theme=options.theme) as server, chromium() as browser:
        tab = NotebookTab(browser, server, notebook.name, width=options.width, height=options.height)
        if options.run:
            shoot_run(tab, options.every, prefix)
        for number, png in enumerate(tab.pages(), start=1):
            save(Path(f"{prefix}-page-{number:02}.png"), png)
        errors = tab.errors()
    for error in errors:
        print(f"A cell failed: {error}", file=sys.stderr)
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main())
