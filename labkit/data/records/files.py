"""Tell what kind of JSON a file holds, and divide files into jobs of about the same size."""

import contextlib
import itertools
import json
import os
import re
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from labkit.data.records.chunk import CHUNK_BYTES, Chunk, Options
from labkit.data.records.documents import read_documents
from labkit.data.records.lines import BETWEEN_RECORDS, cut_lines, values_on
from labkit.data.records.text import GZIP_MAGIC, Text

_LINES_NAME = re.compile(r"\.(jsonl|jsonlines|ndjson)(\.gz|\.gzip)?$", re.IGNORECASE)
_LINE = re.compile(r"^.*\S.*$", re.MULTILINE)
_LARGEST_WHOLE_FILE = 12_000_000

Job = Chunk | Callable[[], "Chunk | Files"]  # done already, or to be done on any core


@dataclass(frozen=True)
class Files:
    """Files that are small enough to be read in one go."""

    paths: list[str]
    options: Options

    def __call__(self) -> "Chunk | Files":
        """Gives itself back if the files inflate to far more than they said."""
        chunk, size = Chunk(), 0
        for part in self.read_in_parts():
            chunk.extend(part)
            if (size := size + sum(map(len, part.records))) > 2 * _LARGEST_WHOLE_FILE:
                return self
        return chunk

    def read_in_parts(self) -> Iterator[Chunk]:
        for path in self.paths:
            for job in _jobs_of(path, self.options):
                yield job if isinstance(job, Chunk) else job()  # type: ignore[misc]


def plan(paths: list[str], options: Options) -> Iterator[Job]:
    group: list[str] = []
    total = 0
    for path in paths:
        size = _inflated_size(path)
        is_large = size is None or size > _LARGEST_WHOLE_FILE
        if group and (is_large or total >= CHUNK_BYTES):
            yield Files(group, options)
            group, total = [], 0
        if is_large:
            yield from _jobs_of(path, options)
        else:
            group.append(path)
            total += (size or 0) + 1000  # opening it costs something too
    if group:
        yield Files(group, options)


def _inflated_size(path: str) -> int | None:
    """None for a pipe. For gzip a guess, since it tells only its last member's size, modulo 4 GB."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or os.path.abspath(path).startswith(
        ("/dev/fd/", "/dev/stdin", "/proc/")
    ):
        return None
    with open(path, "rb", buffering=0) as file:
        if status.st_size < 4 or file.read(2) != GZIP_MAGIC:
            return status.st_size
        file.seek(-4, os.SEEK_END)
        return max(int.from_bytes(file.read(4), "little"), status.st_size)


def _jobs_of(path: str, options: Options) -> Iterator[Job]:
    with Text(path, options.encoding) as text:
        head = text.read(CHUNK_BYTES)
        text.unread(head)
        is_lines = options.key is None and _is_json_lines(
            head, bool(_LINES_NAME.search(path)), text.has_ended
        )
        done = 0
        for job in (cut_lines if is_lines else read_documents)(text, path, options):
            yield job
            yield Chunk(source_bytes=text.position() - done)
            done = text.position()


def _is_json_lines(head: str, is_named_so: bool, is_whole: bool) -> bool:
    head = head.lstrip(BETWEEN_RECORDS)
    lines = [match[0] for match in itertools.islice(_LINE.finditer(head), 20)]
    if len(lines) <= 1:
        return is_named_so or not head.startswith(("[", "{"))
    if _stands_alone(lines[0]):
        return True
    # The first record is spread over lines, or it is damaged.
    try:
        json.JSONDecoder().raw_decode(head)
        return False
    except json.JSONDecodeError as error:
        if not is_whole and error.pos > len(head) - len(head.rpartition("\n")[2]) - 2:
            return False
    except (ValueError, RecursionError):
        pass
    alone = sum(line.startswith(("{", "[")) and _stands_alone(line) for line in lines[1:])
    return lines[0].strip() not in ("[", "{") and (is_named_so or 2 * alone > len(lines) - 1)


def _stands_alone(line: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(values_on(line))
    return False
