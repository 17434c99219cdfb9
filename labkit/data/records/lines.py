"""JSON Lines: cut into blocks here, and parsed block by block on any core."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from labkit.data.records.chunk import CHUNK_BYTES, Chunk, Options
from labkit.data.records.text import UNDECODABLE, Text
from labkit.data.records.values import MOST_CHARACTERS, TOO_DEEP, TOO_LARGE, compact, explain, serialize

# Joined files leave their byte-order marks, and a crash leaves zeros; \x1e and \x1a are old separators.
BETWEEN_RECORDS = " \t\n\ufeff\x00\x1a\x1e"


@dataclass(frozen=True)
class Lines:
    text: str
    path: str
    first_line: int
    options: Options

    def __call__(self) -> Chunk:
        chunk = Chunk()
        for number, line in enumerate(self.text.split("\n"), self.first_line):
            try:
                if line:
                    chunk.records.append(compact(line))
            except ValueError:
                self._take_with_care(line, f"{self.path}, line {number}", chunk)
        return chunk

    def _take_with_care(self, line: str, place: str, chunk: Chunk) -> None:
        if UNDECODABLE in line:
            chunk.reject_encoding(place, self.options)
            return
        try:
            chunk.records += list(map(serialize, values_on(line)))
        except json.JSONDecodeError as error:
            chunk.reject(place, f"{explain(error)}, at column {error.colno}", self.options)
        except ValueError as error:
            chunk.reject(place, str(error), self.options)


def values_on(line: str) -> list[object]:
    """There are several where files without a final newline were joined."""
    if len(line) > MOST_CHARACTERS:
        raise ValueError(TOO_LARGE)
    values: list[object] = []
    position, decode = 0, json.JSONDecoder().raw_decode
    while True:
        while position < len(line) and line[position] in BETWEEN_RECORDS:
            position += 1
        if position == len(line):
            return values
        if values and not (line[position] in "{[" and isinstance(values[-1], dict | list)):
            raise json.JSONDecodeError("Extra data", line, position)
        try:
            value, position = decode(line, position)
        except RecursionError:
            raise ValueError(TOO_DEEP) from None
        values.append(value)


def cut_lines(text: Text, path: str, options: Options) -> Iterator[Lines | Chunk]:
    number, partial, problems = 1, "", Chunk()
    while block := text.read(CHUNK_BYTES):
        whole, newline, rest = block.rpartition("\n")
        if newline:
            yield Lines(partial + whole, path, number, options)
            number, partial = number + whole.count("\n") + 1, rest
        elif len(partial := partial + rest) > MOST_CHARACTERS:
            problems.reject(f"{path}, line {number}", TOO_LARGE, options)
            partial = ""
            while (block := text.read(CHUNK_BYTES)) and "\n" not in block:
                pass
            text.unread(block[block.find("\n") :])
    if text.damage:
        problems.reject(f"{path}, line {number}", text.damage, options, rest_too=True)
    elif partial:
        yield Lines(partial, path, number, options)
    yield problems
