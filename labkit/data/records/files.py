"""Divide files into jobs of about the same size."""

import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from labkit.data.records.chunk import CHUNK_BYTES, Chunk, Options
from labkit.data.records.documents import read_documents
from labkit.data.records.lines import Lines, cut_lines
from labkit.data.records.structure import Structure, describe_not_json, find_structure
from labkit.data.records.text import GZIP_MAGIC, TextFile

_MAX_SMALL_FILE = 12_000_000
_COST_OF_OPENING = 1000  # in bytes of text that take as long to parse

Job = Chunk | Callable[[], "Chunk | Files"]  # a finished result, or work for any process


@dataclass(frozen=True)
class Files:
    """Files that are small enough for one job."""

    paths: list[str]
    options: Options

    def __call__(self) -> "Chunk | Files":
        """Returns itself if the files are far larger than expected. The caller then reads them in parts."""
        chunk, size = Chunk(), 0
        for part in self.read_in_parts():
            chunk.extend(part)
            if (size := size + sum(map(len, part.records))) > 2 * _MAX_SMALL_FILE:
                return self
        return chunk

    def read_in_parts(self) -> Iterator[Chunk]:
        for path in self.paths:
            for job in _jobs_of(path, self.options):
                yield job if isinstance(job, Chunk) else job()


def plan(paths: list[str], options: Options) -> Iterator[Job]:
    group: list[str] = []
    total = 0
    for path in paths:
        size = _uncompressed_size(path)
        is_large = size is None or size > _MAX_SMALL_FILE
        if group and (is_large or total >= CHUNK_BYTES):
            yield Files(group, options)
            group, total = [], 0
        if is_large:
            yield from _jobs_of(path, options)
        else:
            group.append(path)
            total += (size or 0) + _COST_OF_OPENING
    if group:
        yield Files(group, options)


def _uncompressed_size(path: str) -> int | None:
    """None for a pipe. For gzip it can be too low: gzip stores only its last member's size, modulo 4 GB."""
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


def _jobs_of(path: str, options: Options) -> Iterator[Lines | Chunk]:
    with TextFile(path, options.encoding) as file:
        head = file.read(CHUNK_BYTES)
        structure = find_structure(head, path, is_whole_file=len(head) < CHUNK_BYTES and not file.damage)
        if structure is None:
            raise ValueError(describe_not_json(head, path))
        if structure is Structure.LINES and options.key is None:
            jobs = cut_lines(head, file, options)
        else:
            jobs = read_documents(head, file, options, is_one_array=structure is Structure.ARRAY)
        counted = 0
        for job in jobs:
            yield job
            yield Chunk(source_bytes=file.bytes_read() - counted)
            counted = file.bytes_read()
