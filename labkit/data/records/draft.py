"""Write a draft of a file, and move it to its path only when it is complete."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from typing import BinaryIO


@contextlib.contextmanager
def draft_of(path: str) -> Iterator[BinaryIO]:
    """On Linux the draft has no name, so that even SIGKILL leaves nothing behind."""
    folder, name = os.path.split(os.path.realpath(path))
    draft = os.path.join(folder, f".{name[:100]}.{secrets.token_hex(4)}.part")
    nameless = _open_nameless(folder)
    try:
        with open(draft, "xb") if nameless is None else open(nameless, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless is not None:
                # src_dir_fd is unused, but makes Python call linkat, which follows the link.
                os.link(f"/proc/self/fd/{nameless}", draft, src_dir_fd=nameless)
        os.replace(draft, os.path.join(folder, name))
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def _open_nameless(folder: str) -> int | None:
    with contextlib.suppress(OSError, AttributeError):  # NFS, or not Linux
        if os.path.isdir("/proc/self/fd"):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None
