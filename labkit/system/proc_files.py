"""Read files in /proc. A process can end at any moment, so a failure gives an empty result."""

import contextlib
import os
from pathlib import Path


def text_of(path: str) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""


def link_target(path: str) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(path)
    return ""


def names_in(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return os.listdir(folder)
    return []
