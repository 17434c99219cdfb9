"""A file as text, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
import json
import zlib
from typing import Self

UNDECODABLE = "\udcff"  # stands for bytes that are not in the encoding; no sound text has it
GZIP_MAGIC = b"\x1f\x8b"
_BLOCK = 1 << 16
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive",
    b"BZh": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow file",
    GZIP_MAGIC: "gzipped twice",
}

codecs.register_error("labkit-undecodable", lambda error: (UNDECODABLE, error.end))


class Text:
    """Reads up to any damage, so that what lies before it is not lost, and then sets `damage`."""

    def __init__(self, path: str, encoding: str | None) -> None:
        self.damage: str | None = None
        self.has_ended = False
        self._file = open(path, "rb")  # noqa: SIM115
        is_gzip = self._file.peek(2).startswith(GZIP_MAGIC)
        self._bytes = gzip.GzipFile(fileobj=self._file) if is_gzip else self._file
        head = b""
        while len(head) < 8 and not self.has_ended:
            head += self._read_block()
        if kind := next((kind for magic, kind in _OTHER_FORMATS.items() if head.startswith(magic)), None):
            self.damage, self.has_ended, head = (
                f"it is {kind}, and only JSON, plain or gzipped, is read",
                True,
                b"",
            )
        if encoding is None or head.startswith(_BYTE_ORDER_MARKS):
            encoding = json.detect_encoding(head)
        self.encoding = encoding
        decoder = codecs.getincrementaldecoder(encoding)("labkit-undecodable")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._unread = self._decoder.decode(head, self.has_ended)

    def read(self, count: int) -> str:
        """At least `count` characters, or all that is left."""
        parts, length, self._unread = [self._unread], len(self._unread), ""
        while length < count and not self.has_ended:
            parts.append(self._decoder.decode(self._read_block(), self.has_ended))
            length += len(parts[-1])
        return "".join(parts)

    def unread(self, text: str) -> None:
        self._unread = text + self._unread

    def position(self) -> int:
        """In the file on disk, if it is one."""
        return self._file.tell() if self._file.seekable() else 0

    def _read_block(self) -> bytes:
        block = b""
        try:
            block = self._bytes.read1(_BLOCK)
        except EOFError:
            self.damage = "the gzip archive is cut short"
        except (gzip.BadGzipFile, zlib.error) as error:
            self.damage = f"the gzip archive is damaged ({error})"
        self.has_ended = not block
        return block

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
