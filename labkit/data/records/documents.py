"""JSON arrays and documents, read a record at a time, so that their size does not matter."""

import json
import re
from collections.abc import Iterator

from labkit.data.records.chunk import CHUNK_BYTES, Chunk, Options
from labkit.data.records.lines import BETWEEN_RECORDS
from labkit.data.records.text import UNDECODABLE, Text
from labkit.data.records.values import MOST_CHARACTERS, MOST_NESTING, TOO_DEEP, TOO_LARGE, compact, explain

_SPACE = re.compile(r"[ \t\n]*")
_SEPARATORS = re.compile(f"[{BETWEEN_RECORDS}]*")
_LOOKAHEAD = 32  # a number or an escape that ends this near the buffer's end may go on beyond it
_decode = json.JSONDecoder().raw_decode


class _Broken(Exception):
    """Nothing after this point can be read."""


class _Cursor:
    def __init__(self, text: Text) -> None:
        self.text = text
        self._buffer, self._at = "", 0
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
            if self._at < len(self._buffer) or not self._read_on():
                return self._buffer[self._at : self._at + 1]

    def take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            wanted = " or ".join(map(repr, expected))
            raise _Broken(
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
                if end + _LOOKAHEAD < len(self._buffer) or not self._read_on():
                    start, self._at = self._at, end
                    return self._buffer[start:end]
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos + _LOOKAHEAD > len(self._buffer)
                if may_go_on and len(self._buffer) - self._at > MOST_CHARACTERS:
                    raise _Broken(
                        f"{TOO_LARGE}; if it holds the records, name their key with --key (key=)"
                    ) from None
                if not (may_go_on and self._read_on()):
                    self._at = error.pos
                    raise _Broken(explain(error)) from None
            except RecursionError:
                raise _Broken(TOO_DEEP) from None
            except ValueError as error:  # an integer of more digits than Python converts
                raise _Broken(str(error)) from None

    def entries(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each entry of an array or object; the caller consumes it."""
        self.take(opening)
        if self.peek() == closing:
            self.take(closing)
            return
        yield
        while self.take("," + closing) == ",":
            yield

    def _read_on(self) -> bool:
        held = len(self._buffer) - self._at
        more = self.text.read(max(CHUNK_BYTES, min(3 * held, MOST_CHARACTERS - held)))
        if more:
            self._line = self.line
            self._buffer, self._at, self._counted_to = self._buffer[self._at :] + more, 0, 0
        return bool(more)


def read_documents(text: Text, path: str, options: Options) -> Iterator[Chunk]:
    cursor, chunk, size = _Cursor(text), Chunk(), 0
    try:
        for _ in _records(cursor, options.key):
            cursor.peek()
            place, source = f"{path}, line {cursor.line}", cursor.value()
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
        if text.damage:
            raise _Broken
    except _Broken as error:
        chunk.reject(f"{path}, line {cursor.line}", text.damage or str(error), options, rest_too=True)
    yield chunk


def _records(cursor: _Cursor, key: str | None) -> Iterator[None]:
    """Stops before each record."""
    while first := cursor.peek(_SEPARATORS):
        if key is not None:
            yield from _records_under(cursor, key)
        elif first == "[":
            line = cursor.line
            yield from cursor.entries("[", "]")
            if cursor.line == line and cursor.peek(_SEPARATORS) == "[":
                raise _Broken(
                    "several arrays follow each other; if each line is a record, name the file .jsonl"
                )
        else:
            yield


def _records_under(cursor: _Cursor, key: str) -> Iterator[None]:
    if cursor.peek() != "{":
        raise _Broken(f"this is not an object, so it has no key {key!r}; check --key (key=)")
    names: list[str] = []
    is_found = False
    for _ in cursor.entries("{", "}"):
        name = _name(cursor)
        if name == key and not is_found:
            if cursor.peek() != "[":
                raise _Broken(
                    f"the key {key!r} does not hold an array; reach deeper with dots, as in {key}.items"
                )
            is_found = True
            yield from cursor.entries("[", "]")
        elif name == key:
            raise _Broken(f"the key {key!r} occurs twice")
        elif key.startswith(f"{name}.") and cursor.peek() == "{" and not is_found:
            is_found = True
            yield from _records_under(cursor, key[len(name) + 1 :])
        else:
            names = [*names[:11], name]
            _skip(cursor, 0)
    if not is_found:
        raise _Broken(f"there is no key {key!r} (--key) among {names}")


def _name(cursor: _Cursor) -> str:
    if cursor.peek() != '"':
        cursor.take('"')
    name: str = json.loads(cursor.value())
    cursor.take(":")
    return name


def _skip(cursor: _Cursor, depth: int) -> None:
    """What stands beside the records may be as large as they are."""
    if cursor.peek() == "[":
        for _ in cursor.entries("[", "]"):
            cursor.value()
    elif cursor.peek() == "{" and depth < MOST_NESTING:
        for _ in cursor.entries("{", "}"):
            _name(cursor)
            _skip(cursor, depth + 1)
    else:
        cursor.value()
