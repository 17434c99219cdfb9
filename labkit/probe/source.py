"""Whose code a file is, and what to call it."""

import functools
import linecache
import os
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

from ..model.frame import Frame

_LABKIT = str(Path(__file__).parents[1]) + os.sep
_LIBRARIES = (
    sysconfig.get_path("stdlib") + os.sep,
    site.getusersitepackages() + os.sep,
    *(folder + os.sep for folder in site.getsitepackages()),
)


def ipython_shell() -> Any:
    """The running IPython shell or None, without importing IPython."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython else None


def is_labkit_file(file: str) -> bool:
    return file.startswith(_LABKIT)


@functools.lru_cache(maxsize=4096)
def is_user_file(file: str) -> bool:
    if file.startswith("<"):
        return file.startswith(("<cell", "<ipython-input", "<stdin", "<python-input"))
    return not (file.startswith((_LABKIT, *_LIBRARIES)) or "site-packages" in file or "dist-packages" in file)


def cell_name(file: str) -> str | None:
    """A notebook cell's name, such as "<cell 3>", if `file` is the temporary name of one."""
    shell = ipython_shell()
    number = getattr(shell.compile, "_filename_map", {}).get(file) if shell else None
    return None if number is None else f"<cell {number}>"


def cell_files() -> list[str]:
    """The notebook cells whose source is known here, the latest first."""
    files = [file for file in list(linecache.cache) if file.startswith("<cell") or cell_name(file)]
    return files[::-1]


def short_name(file: str) -> str:
    """A name for `file` that says nothing about this machine, where there is one."""
    if name := cell_name(file):
        return name
    folders = [os.path.dirname(_LABKIT[:-1]), *_LIBRARIES]
    if is_user_file(file):
        try:
            folders = [os.getcwd()]
        except OSError:
            return file
    inside = [prefix for folder in folders if file.startswith(prefix := os.path.join(folder, ""))]
    return file.removeprefix(max(inside, key=len, default=""))


def describe_line(file: str, line: int, function: str = "") -> Frame:
    return Frame(short_name(file), line, function, linecache.getline(file, line).strip(), is_user_file(file))
