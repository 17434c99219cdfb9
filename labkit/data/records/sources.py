"""Turn files, folders and globs into a list of files in a stable order."""

import collections
import glob
import os
import re
from collections.abc import Iterable

from labkit.data._folder_scan import walk_files
from labkit.data.records.structure import HOW_TO_PACK_ROWS

JSON_NAME = re.compile(r"(\.(json|jsonl|jsonlines|ndjson)(\.gzip)?|\.gz)$", re.IGNORECASE)
_NAMED_PER_EXTENSION = 10


def find_files(sources: Iterable[str | os.PathLike[str]], out: str) -> tuple[list[str], list[str]]:
    """Returns the files to read, and the other files in their folders. Neither list has the store `out`.

    Sources stay in the order given. The files that one source matches are sorted.
    """
    files: list[str] = []
    in_folders: list[str] = []
    for source in map(os.path.expanduser, sources):
        if not _is_macos_metadata(source):
            files += _expand(source, in_folders)
    store = os.path.abspath(out)
    files = [file for file in files if os.path.abspath(file) != store]
    if not files:
        raise FileNotFoundError(
            "No file is left to pack. Name the JSON files, and give the store another name."
        )
    used = {store, *map(os.path.abspath, files)}
    return files, [file for file in dict.fromkeys(in_folders) if os.path.abspath(file) not in used]


def describe_unread(files: list[str]) -> str:
    # By extension, so that thousands of images cannot hide one file of records.
    by_extension = collections.defaultdict(list)
    for file in files:
        by_extension[os.path.splitext(file)[1].lower()].append(file)
    lines = [
        "These files were not read, because a folder gives only its .json, .jsonl, .jsonlines, .ndjson and "
        ".gz files. If one holds JSON, plain or gzipped, pass its path. Decompress other formats first."
    ]
    for extension, group in by_extension.items():
        lines += group[:_NAMED_PER_EXTENSION]
        if more := group[_NAMED_PER_EXTENSION:]:
            lines.append(f"and {len(more):,} more with {extension or 'no extension'}")
    return "\n  ".join(lines)


def _expand(source: str, in_folders: list[str]) -> list[str]:
    """Also adds every visible file in the matched folders to `in_folders`."""
    matches = [source] if os.path.exists(source) else sorted(glob.glob(source, recursive=True))
    if not matches:
        raise FileNotFoundError(f"No file or folder matches {source}. Check the path.")
    files: list[str] = []
    for match in matches:
        if os.path.isdir(match):
            visible = _visible_files(match)
            in_folders += visible
            files += filter(JSON_NAME.search, visible)
        else:
            files.append(match)
    if not files:
        raise FileNotFoundError(
            f"{source} has no .json, .jsonl, .jsonlines, .ndjson or .gz file. "
            f"If its JSON files have other names, pass a glob. {HOW_TO_PACK_ROWS}"
        )
    return list(dict.fromkeys(files))  # `**` matches a folder and also the files in it


def _visible_files(folder: str) -> list[str]:
    visible = (file for file in walk_files(folder) if not os.path.basename(file).startswith("."))
    return sorted(visible, key=lambda file: file.split(os.sep))


def _is_macos_metadata(path: str) -> bool:
    return os.path.basename(path).startswith(("._", ".DS_Store"))
