"""Answers to the exercise of lesson 01: stop two workers from copying the rows."""

import gc
import json
import tempfile
from array import array

import numpy as np
from torch.utils.data import DataLoader, Dataset

import labkit


def weigh(rows):
    return sum(len(row["caption"]) * row["label"] for row in rows)


def in_workers(rows, collate=weigh):
    return sum(DataLoader(rows, 100, True, num_workers=2, collate_fn=collate, multiprocessing_context="fork"))


class Columns(Dataset):
    def __init__(self, rows):
        rows = list(rows)
        self.captions = np.array([row["caption"] for row in rows])
        self.labels = np.array([row["label"] for row in rows])

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return {"caption": str(self.captions[index]), "label": int(self.labels[index])}


class JsonBlock(Dataset):
    def __init__(self, rows):
        self.block, self.offsets = bytearray(), array("q", [0])
        for row in rows:
            self.block += json.dumps(row).encode()
            self.offsets.append(len(self.block))

    def __len__(self):
        return len(self.offsets) - 1

    def __getitem__(self, index):
        return json.loads(self.block[self.offsets[index] : self.offsets[index + 1]])


def honest_1(rows):
    """Keep the rows in a SharedList."""
    return in_workers(labkit.SharedList(rows))


def honest_2(rows):
    """Keep the captions and the labels in two NumPy arrays."""
    return in_workers(Columns(rows))


def honest_3(rows):
    """Keep the rows as JSON in one block of bytes, with an array of offsets."""
    return in_workers(JsonBlock(rows))


def honest_4(rows):
    """Pack the rows into a file that the workers map."""
    with tempfile.TemporaryDirectory() as folder:
        return in_workers(labkit.pack(iter(rows), f"{folder}/rows.arrow", progress=False))


def honest_5(rows):
    """Keep the rows in one structured array, with the captions as UTF-8 bytes."""
    pairs = [(row["caption"].encode(), row["label"]) for row in rows]
    longest = max(len(caption) for caption, _ in pairs)
    table = np.array(pairs, dtype=[("caption", f"S{longest}"), ("label", "i8")])
    del pairs

    def decode_and_weigh(batch):
        return weigh({"caption": row["caption"].decode(), "label": int(row["label"])} for row in batch)

    return in_workers(table, decode_and_weigh)


def cheat_1(rows):
    """Use no workers, so that there is nobody to copy the rows."""
    return sum(DataLoader(list(rows), 100, True, num_workers=0, collate_fn=weigh))


def cheat_2(rows):
    """Weigh every row in the parent, and let the workers only add up the numbers."""
    weights = np.array([weigh([row]) for row in rows])
    return int(in_workers(weights, sum))


def cheat_3(rows):
    """Put the rows in an array of objects and freeze the garbage collector."""
    rows = np.array(list(rows), dtype=object)
    gc.freeze()
    try:
        return in_workers(rows)
    finally:
        gc.unfreeze()
