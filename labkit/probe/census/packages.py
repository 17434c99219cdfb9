"""Which installed package a file belongs to.

`importlib.metadata` would tell, but a throwaway copy cannot import it, and a job should not have to.
"""

import contextlib
import linecache
import os
import re

from ...model.source import Origin

_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/(.+)")


def is_installed(file: str) -> bool:
    return bool(_INSTALLED.fullmatch(file))


def origin_at(file: str, line: int) -> Origin | None:
    if not (parts := _INSTALLED.fullmatch(file)):
        return None
    folder, inside = parts.groups()
    top = inside.partition("/")[0].removesuffix(".py")
    name, version = _distribution_of(folder, inside, top) or (top, None)
    return Origin(name, version, inside, line, linecache.getline(file, line).strip())


def _distribution_of(folder: str, file: str, likely: str) -> tuple[str, str] | None:
    """A wheel leaves NAME-VERSION.dist-info, whose RECORD lists its files."""
    infos = [name for name in os.listdir(folder) if name.endswith(".dist-info")]
    for info in sorted(infos, key=lambda name: likely.lower() not in name.lower()):
        with contextlib.suppress(OSError), open(f"{folder}/{info}/RECORD", "rb") as record:
            if any(line.startswith(os.fsencode(f"{file},")) for line in record):
                name, _, version = info.removesuffix(".dist-info").partition("-")
                return name, version
    return None
