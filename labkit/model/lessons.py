"""Where the lessons' notebooks are."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_HOMES = (_PACKAGE / "lessons", _PACKAGE.parent / "notebooks")  # in a wheel, and in a checkout


def lesson_files() -> list[Path]:
    return next(filter(None, (sorted(home.glob("[0-9][0-9]_*.ipynb")) for home in _HOMES)), [])
