"""Open a file, plain or gzipped, as text."""

import codecs
import gzip
import io
import json
import zlib
from typing import Any, Self

GZIP_MAGIC = b"\x1f\x8b"
# Marks bytes that are not valid in the encoding, so that an error can name their line.
UNDECODABLE = "\udcff"
codecs.register_error("labkit-undecodable", lambda error: (UNDECODABLE, error.end))


class TextFile:
    def __init__(self, path: str, encoding: str | None) -> None:
        self.path = path
        self._file = open(path, "rb")  # noqa: SIM115
        self._gzip = _GzipStream(self._file) if self._file.peek(2).startswith(GZIP_MAGIC) else None
        stream = io.BufferedReader(self._gzip) if self._gzip else self._file
        marked = json.detect_encoding(stream.peek(4))  # "utf-8" if the first bytes do not tell
        text = io.TextIOWrapper(
            stream, encoding if encoding and marked == "utf-8" else marked, "labkit-undecodable"
        )
        self.read, self.readline = text.read, text.readline

    @property
    def damage(self) -> str | None:
        """Why the text ended early, if it did."""
        return self._gzip.damage if self._gzip else None

    def bytes_read(self) -> int:
        """Counts the bytes on disk. It is 0 for a pipe."""
        return self._file.tell() if self._file.seekable() else 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


class _GzipStream(io.RawIOBase):
    """Ends at any damage. An exception would also lose the text that was read just before it."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.damage: str | None = None
        self._archive = gzip.GzipFile(fileobj=file)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return 0 if self.damage else self._archive.readinto1(buffer)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            self.damage = f"the gzip archive is damaged ({error})"
            return 0
