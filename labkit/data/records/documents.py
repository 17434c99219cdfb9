"""Read JSON arrays and documents one record at a time, so that files of any size fit in memory.

ijson cannot do this job: it refuses NaN and Infinity, and its C parser also refuses large integers.
"""

import json
import re
from collections.abc import Iterator

from labkit.data.records.chunk import CHUNK_BYTES, Chunk, Options
from labkit.data.records.text import UNDECODABLE, TextFile
from labkit.data.records.values import (
    MAX_CHARACTERS,
    MAX_NESTING,
    TOO_DEEP,
    TOO_LARGE,
    WHITESPACE,
    compact,
    explain,
)

_SPACE = re.compile(r"[ \t\n]*")
_SPACE_BETWEEN_DOCUMENTS = re.compile(f"[{WHITESPACE}]*")
_SPACE_IN_LINE = re.compile(r"[ \t]*")
_LOOKAHEAD = 32  # a number or an escape that ends this close to the buffer's end may continue after it
_decode = json.JSONDecoder().raw_decode


class _Unreadable(Exception):
    """Nothing after this point can be read."""


class _Cursor:
    def __init__(self, head: str, file: TextFile) -> None:
        self._file = file
        self._buffer, self._at = head, 0
        self._line, self._counted_to = 1, 0

    @property
    def line(self) -> int:
        self._line += self._buffer.count("\n", self._counted_to, self._at)
        self._counted_to = self._at
        return self._line

    def peek(self, space: re.Pattern[str] = _SPACE) -> str:
        """The next character that is not space, or "" at the end."""
        while True:
            self._at = space.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            wanted = " or ".join(map(repr, expected))
            raise _Unreadable(
                f"this is not JSON (expected {wanted}, found {repr(found) if found else 'the end'})"
            )
        self._at += 1
        return found

    def value(self) -> str:
        """The text of the next value."""
        self.peek()
        while True:
            try:
                _, end = _decode(self._buffer, self._at)
                if end + _LOOKAHEAD < len(self._buffer) or not self._read_more():
                    start, self._at = self._at, end
                    return self._buffer[start:end]
            except json.JSONDecodeError as error:
                may_continue = error.msg.startswith("Unterminated") or error.pos + _LOOKAHEAD > len(
                    self._buffer
                )
                if may_continue and len(self._buffer) - self._at > MAX_CHARACTERS:
                    raise _Unreadable(
                        f"{TOO_LARGE}; if it holds the records, name their key with --key (key=)"
                    ) from None
                if not (may_continue and self._read_more()):
                    self._at = error.pos
                    raise _Unreadable(explain(error)) from None
            except RecursionError:
                raise _Unreadable(TOO_DEEP) from None
            except ValueError as error:  # an integer of more digits than Python converts
                raise _Unreadable(str(error)) from None

    def check_end_of_value(self, source: str, is_top_level: bool) -> None:
        """`json` stops where a value can end, so it would read `007` as 0, and `1 2` as two values."""
        if source.endswith(("}", "]")):
            return
        if is_top_level:
            is_complete = self.peek(_SPACE_IN_LINE) == "\n" or not (
                self.peek(_SPACE_IN_LINE) or self._file.damage
            )
        else:
            is_complete = not source[-1].isdigit() or self._buffer.startswith(tuple(" \t\n,]"), self._at)
        if not is_complete:
            found = self._buffer[self._at : self._at + 20].partition("\n")[0]
            raise _Unreadable(
                f"this is not JSON ({repr(found) if found else 'the end'} follows {source[-20:]})"
            )

    def entries(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each entry of an array or object; the caller reads it."""
        self.take(opening)
        if self.peek() == closing:
            self.take(closing)
            return
        yield
        while self.take("," + closing) == ",":
            yield

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        more = self._file.read(max(CHUNK_BYTES, min(3 * held, MAX_CHARACTERS - held)))
        if more:
            self._line = self.line
            self._buffer, self._at, self._counted_to = self._buffer[self._at :] + more, 0, 0
        return bool(more)


def read_documents(head: str, file: TextFile, options: Options, is_one_array: bool) -> Iterator[Chunk]:
    """`head` is the text that was already read from `file`."""
    cursor, chunk, size, path = _Cursor(head, file), Chunk(), 0, file.path
    try:
        for _ in _records(cursor, options.key, is_one_array, path):
            cursor.peek()
            place, source = f"{path}, line {cursor.line}", cursor.value()
            cursor.check_end_of_value(source, is_top_level=options.key is None and not is_one_array)
            if UNDECODABLE in source:
                bad_line = cursor.line - source.count("\n", source.index(UNDECODABLE))
                chunk.reject_encoding(f"{path}, line {bad_line}", options)
                continue
            try:
                chunk.records.append(compact(source))
            except ValueError as error:
                chunk.reject(place, str(error), options)
            if (size := size + len(source)) >= CHUNK_BYTES:
                yield chunk
                chunk, size = Chunk(), 0
        if file.damage:
            raise _Unreadable
    except _Unreadable as error:
        chunk.reject(f"{path}, line {cursor.line}", file.damage or str(error), options, rest_of_file=True)
    yield chunk


def _records(cursor: _Cursor, key: str | None, is_one_array: bool, path: str) -> Iterator[None]:
    """Stops before each record."""
    while cursor.peek(_SPACE_BETWEEN_DOCUMENTS):
        if key is not None:
            yield from _records_under(cursor, key)
        elif is_one_array:
            yield from cursor.entries("[", "]")
            if (following := cursor.peek(_SPACE_BETWEEN_DOCUMENTS)) in ("[", "{"):
                # --skip-bad must not pass this: the elements that were read may not be the records.
                raise ValueError(
                    f"{path}, line {cursor.line}: another value follows a large array. "
                    "If each line is a record, name the file .jsonl. "
                    "If the elements are the records, put each array in its own file."
                )
            if following:
                raise _Unreadable(f"this is not JSON ({following!r} follows the array)")
        else:
            yield
            if (following := cursor.peek(_SPACE_IN_LINE)) not in ("", *WHITESPACE, "[", "{"):
                raise _Unreadable(f"this is not JSON ({following!r} follows a record on its line)")


def _records_under(cursor: _Cursor, key: str) -> Iterator[None]:
    if cursor.peek() != "{":
        raise _Unreadable(f"this is not an object, so it has no key {key!r}; check --key (key=)")
    names: list[str] = []
    is_found = False
    for _ in cursor.entries("{", "}"):
        name = _name(cursor)
        if name == key and not is_found:
            if cursor.peek() != "[":
                raise _Unreadable(
                    f"the key {key!r} does not hold an array; name a nested key with dots, as in {key}.items"
                )
            is_found = True
            yield from cursor.entries("[", "]")
        elif name == key:
            raise _Unreadable(f"the key {key!r} occurs twice")
        elif key.startswith(f"{name}.") and cursor.peek() == "{" and not is_found:
            is_found = True
            yield from _records_under(cursor, key[len(name) + 1 :])
        else:
            names = [*names[:11], name]
            _skip(cursor, 0)
    if not is_found:
        raise _Unreadable(f"there is no key {key!r} (--key) among {names}")


def _name(cursor: _Cursor) -> str:
    if cursor.peek() != '"':
        cursor.take('"')
    name: str = json.loads(cursor.value())
    cursor.take(":")
    return name


def _skip(cursor: _Cursor, depth: int) -> None:
    """Skips a value piece by piece, because it may be as large as the array of records."""
    if cursor.peek() == "[":
        for _ in cursor.entries("[", "]"):
            cursor.value()
    elif cursor.peek() == "{" and depth < MAX_NESTING:
        for _ in cursor.entries("{", "}"):
            _name(cursor)
            _skip(cursor, depth + 1)
    else:
        cursor.value()
