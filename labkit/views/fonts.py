"""Draw text in any writing system, such as a Chinese file name, with the fonts that this system has."""

import contextlib
import functools
from pathlib import Path

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from labkit.views.document import printable

_extra_families: dict[str, str] = {}  # by font file


def drawable(text: str) -> str:
    """Replace each character that no font has by "?". matplotlib would warn about it at every redraw."""
    text = printable(text)
    if text.isascii():
        return text
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return "".join(
        character
        if character.isascii() or usual.get_char_index(ord(character)) or _add_font_for(character)
        else "?"
        for character in text
    )


def use_extra_fonts(figure: Figure) -> None:
    """Let the figure's text use the fonts that `drawable` found."""
    if _extra_families:
        for text in figure.findobj(Text):
            if not text.get_text().isascii():
                text.set_fontfamily([*text.get_fontfamily(), *_extra_families.values()])


@functools.cache
def _add_font_for(character: str) -> bool:
    path = next((path for path in (*_extra_families, *_font_files()) if _can_draw(path, character)), None)
    if path and path not in _extra_families:
        # Under a name of our own, so that the user's figures stay as they are. With both weights,
        # because matplotlib logs a warning when a family lacks the weight that a text asks for.
        name = f"labkit {path}"
        font_manager.fontManager.ttflist += [
            font_manager.FontEntry(fname=path, name=name, weight=weight, size="scalable")
            for weight in (400, 700)
        ]
        _extra_families[path] = name
    return path is not None


@functools.cache
def _font_files() -> list[str]:
    """Read from the system, because matplotlib's own list lacks fonts that were installed after it."""
    # LastResort, on macOS, has an empty box for every character.
    paths = [path for path in font_manager.findSystemFonts() if "LastResort" not in path]
    return sorted(paths, key=lambda path: ("Regular" not in Path(path).name, "Sans" not in path, path))


def _can_draw(path: str, character: str) -> bool:
    with contextlib.suppress(OSError, RuntimeError):  # a damaged font file
        font = FT2Font(path)
        return font.scalable and font.get_char_index(ord(character)) != 0
    return False
