"""JSON Lines: cut the text into blocks of whole lines, which any process can parse."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from labkit.data.records.chunk import CHUNK_BYTES, Chunk, Options
from labkit.data.records.text import UNDECODABLE, TextFile
from labkit.data.records.values import MAX_CHARACTERS, TOO_LARGE, compact, explain, serialize, values_on_line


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
                self._add_several_or_reject(line, f"{self.path}, line {number}", chunk)
        return chunk

    def _add_several_or_reject(self, line: str, place: str, chunk: Chunk) -> None:
        if UNDECODABLE in line:
            chunk.reject_encoding(place, self.options)
            return
        try:
            chunk.records += list(map(serialize, values_on_line(line)))
        except json.JSONDecodeError as error:
            chunk.reject(place, f"{explain(error)}, at column {error.colno}", self.options)
        except ValueError as error:
            chunk.reject(place, str(error), self.options)


def cut_lines(head: str, file: TextFile, options: Options) -> Iterator[Lines | Chunk]:
    """`head` is the text that was already read from `file`."""
    number, block = 1, head
    while block:
        lines, newline, last = (block + file.readline(MAX_CHARACTERS + 1)).rpartition("\n")
        if newline:
            yield Lines(lines, file.path, number, options)
            number += lines.count("\n") + 1
        if len(last) > MAX_CHARACTERS:
            yield _rejected(f"{file.path}, line {number}", TOO_LARGE, options)
            while last and not last.endswith("\n"):
                last = file.readline(CHUNK_BYTES)
            number += 1
        elif last and not file.damage:  # the file ends without a newline
            yield Lines(last, file.path, number, options)
        block = file.read(CHUNK_BYTES)
    if file.damage:
        yield _rejected(f"{file.path}, line {number}", file.damage, options, rest_of_file=True)


def _rejected(place: str, reason: str, options: Options, rest_of_file: bool = False) -> Chunk:
    chunk = Chunk()
    chunk.reject(place, reason, options, rest_of_file)
    return chunk
