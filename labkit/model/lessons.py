"""Where the lessons' notebooks are."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_IN_WHEEL, _IN_CHECKOUT = _PACKAGE / "lessons", _PACKAGE.parent / "notebooks"


def lesson_files() -> list[Path]:
    """A checkout can also hold the user's own notebooks. Only a lesson has a twin in `source/`."""
    twins = sorted(_IN_CHECKOUT.glob("source/[0-9][0-9]_*.py"))
    in_checkout = [_IN_CHECKOUT / f"{twin.stem}.ipynb" for twin in twins]
    return sorted(_IN_WHEEL.glob("[0-9][0-9]_*.ipynb")) or [path for path in in_checkout if path.exists()]
