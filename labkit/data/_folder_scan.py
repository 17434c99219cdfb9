"""Lists class folders and their files in torchvision's order, without hidden folders and macOS metadata."""

import os
from collections.abc import Iterator


def list_classes(root: str) -> list[str]:
    with os.scandir(root) as entries:
        return sorted(
            entry.name for entry in entries if _is_folder(entry) and not _is_ignored_folder(entry.name)
        )


def list_files(root: str, class_name: str) -> Iterator[str]:
    """Yield every file below a class folder: by folder path, then by name."""
    top = os.path.join(root, class_name)
    if not os.path.isdir(top):  # an overridden find_classes may name a class that has no folder
        return
    yield from walk_files(top, frozenset([os.path.realpath(root)]))


def walk_files(top: str, ancestors: frozenset[str] = frozenset()) -> Iterator[str]:
    for folder, names in sorted(_walk(top, ancestors)):
        prefix = os.path.join(folder, "")
        for name in sorted(names):
            yield prefix + name


def _walk(folder: str, ancestors: frozenset[str]) -> Iterator[tuple[str, list[str]]]:
    real_path = os.path.realpath(folder)
    if real_path in ancestors:  # a link to an enclosing folder
        return
    names, subfolders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not _is_folder(entry):
                if not entry.name.startswith("._"):  # macOS metadata, named after the image
                    names.append(entry.name)
            elif not _is_ignored_folder(entry.name):
                subfolders.append(entry.path)
    yield folder, names
    for subfolder in subfolders:
        yield from _walk(subfolder, ancestors | {real_path})


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _is_ignored_folder(folder_name: str) -> bool:
    return folder_name.startswith(".") or folder_name == "__MACOSX"
