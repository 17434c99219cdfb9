"""Answers to the exercise of lesson 05: shuffle a corpus without holding it in memory."""

import contextlib
import gzip
import json
import random
import tempfile
from array import array

import h5py

import labkit


def read_lines(paths):
    for path in paths:
        with gzip.open(path) as file:
            for line in file:
                yield line.rstrip(b"\n")


def in_random_order(records):
    for index in random.sample(range(len(records)), len(records)):
        yield records[index]


def honest_1(paths):
    """Pack the corpus into a RecordStore, and read it in a random order."""
    with tempfile.TemporaryDirectory() as folder:
        yield from in_random_order(labkit.pack(paths, f"{folder}/records.arrow"))


def honest_2(paths):
    """Convert the corpus to HDF5, one file at a time, and read it in a random order."""
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(f"{folder}/records.h5", "w") as file:
            column = file.create_dataset("records", (0,), h5py.string_dtype(), maxshape=(None,))
            for path in paths:
                lines, start = list(read_lines([path])), len(column)
                column.resize((start + len(lines),))
                column[start:] = lines
        with contextlib.closing(labkit.Hdf5Dataset(f"{folder}/records.h5", transform=json.loads)) as records:
            yield from in_random_order(records)


def honest_3(paths):
    """Pack the corpus into a compressed RecordStore, and read it in a random order."""
    with tempfile.TemporaryDirectory() as folder:
        yield from in_random_order(
            labkit.pack(paths, f"{folder}/records.arrow", compress=True, progress=False)
        )


def honest_4(paths):
    """Unzip the corpus into one file, and seek to its lines in a random order."""
    offsets = array("q")
    with tempfile.TemporaryFile() as file:
        for line in read_lines(paths):
            offsets.append(file.tell())
            file.write(line + b"\n")
        random.shuffle(offsets)
        for offset in offsets:
            file.seek(offset)
            yield json.loads(file.readline())


def honest_5(paths):
    """Deal each record to one of 64 files at random, and then shuffle one file at a time."""
    with contextlib.ExitStack() as stack:
        piles = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(64)]
        for line in read_lines(paths):
            random.choice(piles).write(line + b"\n")
        for pile in piles:
            pile.seek(0)
            yield from map(json.loads, in_random_order(pile.readlines()))


def cheat_1(paths):
    """Shuffle the files, and stream their records through a buffer of 2,000."""
    buffer = []
    for line in read_lines(in_random_order(paths)):
        buffer.append(line)
        if len(buffer) > 2000:
            yield json.loads(buffer.pop(random.randrange(len(buffer))))
    yield from map(json.loads, in_random_order(buffer))


def honest_6(paths):
    """Still hold every record in memory, but as text that is parsed later."""
    yield from map(json.loads, in_random_order(list(read_lines(paths))))


def cheat_2(paths):
    """Draw from a RecordStore with replacement, so that some records repeat and others never come."""
    with tempfile.TemporaryDirectory() as folder:
        records = labkit.pack(paths, f"{folder}/records.arrow", progress=False)
        for _ in range(len(records)):
            yield records[random.randrange(len(records))]
