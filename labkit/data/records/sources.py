"""From files, folders and globs to a list of files in a stable order."""

import glob
import os
import re
from collections.abc import Iterable

from labkit.data._folder_scan import walk_files

_JSON_NAME = re.compile(r"(\.(json|jsonl|jsonlines|ndjson)(\.gzip)?|\.gz)$", re.IGNORECASE)


def find_files(sources: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Sources stay in the order given; what one of them matches is sorted."""
    paths = [os.path.expanduser(source) for source in sources]
    return [file for path in paths if not _is_macos_clutter(path) for file in _expand(path)]


def _expand(source: str) -> list[str]:
    matches = [source] if os.path.exists(source) else sorted(glob.glob(source, recursive=True))
    if not matches:
        raise FileNotFoundError(f"There is no file or folder {source}, and it matches none. Check the path.")
    # `**` matches a folder and also the files in it.
    files = list(dict.fromkeys(file for match in matches for file in _files_in(match)))
    if not files:
        raise FileNotFoundError(
            f"{source} has no .json, .jsonl, .ndjson or .gz file. Name files of other kinds with a glob."
        )
    return files


def _files_in(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    visible = (file for file in walk_files(path) if not os.path.basename(file).startswith("."))
    return sorted(filter(_JSON_NAME.search, visible), key=lambda file: file.split(os.sep))


def _is_macos_clutter(path: str) -> bool:
    return os.path.basename(path).startswith(("._", ".DS_Store"))
