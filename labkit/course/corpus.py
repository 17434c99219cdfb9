"""A generated text corpus in small gzip files."""

import gzip
import itertools
import json
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from labkit.model.errors import LabkitError

_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
_VOCABULARY = 4000
_TOKENS = 60
_TOPICS = 10


def corpus_records(count: int, records_per_topic: int) -> Iterator[dict[str, Any]]:
    """Records of about 0.8 KB, sorted by topic. Word frequencies follow Zipf's law."""
    random = np.random.default_rng(0)
    words = ["".join(random.choice(_SYLLABLES, random.integers(1, 4))) for _ in range(_VOCABULARY)]
    weights = 1 / np.arange(1, _VOCABULARY + 1)
    blocks = (
        random.choice(_VOCABULARY, (1000, _TOKENS), p=weights / weights.sum()) for _ in itertools.count()
    )
    rows = itertools.chain.from_iterable(block.tolist() for block in blocks)
    for index, tokens in zip(range(count), rows, strict=False):
        yield {
            "id": index,
            "topic": index // records_per_topic % _TOPICS,
            "url": f"https://example.org/articles/{index:09}",
            "words": [words[token] for token in tokens],
            "token_ids": tokens,
        }


def write_corpus(files: int, records_per_file: int = 200, folder: str | None = None) -> list[str]:
    """Write gzipped JSON Lines files into `folder`, or a new temporary one, and return their paths."""
    if files < 1 or records_per_file < 1:
        raise LabkitError("files and records_per_file must be at least 1.")
    folder = folder or tempfile.mkdtemp(prefix="corpus-")
    count = files * records_per_file
    records = corpus_records(count, -(-count // _TOPICS))
    paths = [os.path.join(folder, f"part-{number:05}.jsonl.gz") for number in range(files)]
    for path in paths:
        lines = "".join(json.dumps(record) + "\n" for record in itertools.islice(records, records_per_file))
        with open(path, "wb") as file:
            file.write(gzip.compress(lines.encode(), compresslevel=3))
    return paths
