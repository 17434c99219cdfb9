"""The exercises of lessons 01, 02 and 05."""

import contextlib
import itertools
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from torch.utils.data import DataLoader

import labkit
from labkit.course.corpus import write_corpus
from labkit.course.exercises.base import Answer, Exercise, Result
from labkit.course.exercises.workers import run_with_workers
from labkit.course.photos import write_photos
from labkit.model.units import MB

_FILES, _PER_FILE = 200, 200


def _run_captions(answer: Answer, seed: int, _folder: str) -> Result:
    pick = random.Random(seed).randrange
    rows = ({"caption": f"photo {n} of " + "a cat " * pick(5, 30), "label": pick(10)} for n in range(200_000))
    return run_with_workers(answer, rows, _weighs_in_parent)


class _Label(int):
    """Counts how often it is multiplied."""

    products = 0

    def __mul__(self, other: int) -> int:
        _Label.products += 1
        return int(self) * other

    __rmul__ = __mul__


def _weighs_in_parent(answer: Answer) -> bool:
    count, total = 200, None
    with contextlib.suppress(Exception):  # a right answer may fail without its batches
        total = int(answer({"caption": "a cat", "label": _Label(3)} for _ in range(count)))
    return _Label.products >= count or total == count * len("a cat") * 3


def _weigh_captions(rows: list[dict[str, Any]]) -> int:
    return sum(len(row["caption"]) * row["label"] for row in rows)


def _captions(rows: Iterable[dict[str, Any]]) -> int:
    shared: Any = labkit.SharedList(rows)
    return sum(
        DataLoader(
            shared, 100, True, num_workers=2, collate_fn=_weigh_captions, multiprocessing_context="fork"
        )
    )


def _run_brightness(answer: Answer, seed: int, _folder: str) -> Result:
    paths = write_photos(3000)
    paths = [*random.Random(seed).choices(paths[:-1], k=len(paths)), paths[-1]]
    return run_with_workers(answer, paths, lambda answer: _reads_in_parent(answer, paths[:60]))


def _reads_in_parent(answer: Answer, paths: list[str]) -> bool:
    import cv2

    with mock.patch.object(cv2, "imread", wraps=cv2.imread) as imread, contextlib.suppress(Exception):
        answer(paths)
    return imread.call_count > len(paths) / 2


def _sum_brightness(paths: list[str]) -> int:
    import cv2

    images: Iterator[Any] = map(cv2.imread, paths)
    return sum(int(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).mean()) for image in images)


def _brightness(paths: Any) -> int:
    start: dict[str, Any] = {"worker_init_fn": labkit.opencv_worker_init, "multiprocessing_context": "fork"}
    return sum(DataLoader(paths, 30, num_workers=2, collate_fn=_sum_brightness, **start))


def _run_shuffle(answer: Answer, seed: int, folder: str) -> Result:
    paths = random.Random(seed).sample(sorted(map(str, Path(folder).glob("*.gz"))), _FILES - 10)
    seen = [
        (record["id"], sum(record["token_ids"]) + len("".join(record["words"]))) for record in answer(paths)
    ]
    files = [identifier // _PER_FILE for identifier, _ in seen]
    batches = [set(files[start : start + 100]) for start in range(0, len(files), 100)]
    # A true shuffle draws 100 records from about 78 of these files.
    is_mixed = bool(batches) and sum(map(len, batches)) / len(batches) > 65
    is_ordered = sum(a < b for (a, _), (b, _) in itertools.pairwise(seen)) > 0.6 * len(seen)
    flaw = "The order is not a true shuffle. Any record must be able to come at any place."
    return Result(sorted(seen), None if is_mixed and not is_ordered else flaw)


def _shuffle(paths: list[str]) -> Iterator[Any]:
    store = labkit.pack(paths, Path(paths[0]).with_name("target.arrow"), progress=False)
    return (store[index] for index in random.sample(range(len(store)), len(store)))


CAPTIONS = Exercise(
    _run_captions,
    _captions,
    "Look at the lower plot. Which Python objects does each worker read, or get a copy of?",
    allowance=None,  # an array of strings is a right answer, although it is large
    worker_allowance=25 * MB,
    success="The result is unchanged, and the workers no longer copy the rows.",
)
BRIGHTNESS = Exercise(
    _run_brightness,
    _brightness,
    hang_hint="What did the parent do with OpenCV before the fork? What do the workers ask OpenCV to do?",
    allowance=None,  # spawn is a right answer, although it takes more memory
    budget=1500 * MB,
    hang_after=4,
    view="progress",
)
SHUFFLE = Exercise(
    _run_shuffle,
    _shuffle,
    "Keep the records in a file in which you can reach any of them, and shuffle their indices.",
    prepare=lambda folder: write_corpus(_FILES, _PER_FILE, folder),
)
