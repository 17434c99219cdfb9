"""Generated JPEG files, and paths like those of a real dataset.

Files go in a new temporary folder that the caller owns. In a trial, it is removed when the trial ends.
"""

import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from labkit.model.errors import LabkitError

# OpenCV gives a thread about 65,536 pixels, so the first size stays on one and the second does not.
_SMALL, _LARGE = (224, 224), (1600, 1200)
_THUMBNAIL = (32, 32)
_CLASSES = 10


def photo_paths(count: int) -> Iterator[str]:
    """Yield `count` paths of the length that ImageNet's have. No file is made."""
    for index in range(count):
        yield f"/data/imagenet/train/n{index % 1000:08}/image_{index:08}.JPEG"


def write_photos(count: int) -> list[str]:
    """Write `count` JPEG files, all small but the last, and return their paths."""
    folder = _new_folder(count)
    paths = [f"{folder}/{index:06}.jpg" for index in range(count)]
    for seed in range(_CLASSES):
        _write_copies(_jpeg(_SMALL, seed), paths[seed:-1:_CLASSES])
    Path(paths[-1]).write_bytes(_jpeg(_LARGE, seed=0))
    return paths


def write_image_folder(count: int) -> str:
    """Write `count` tiny JPEG files in one folder per class, ten at most, and return the root."""
    root = _new_folder(count)
    for label in range(min(_CLASSES, count)):
        os.mkdir(folder := f"{root}/n{label:08}")
        paths = [f"{folder}/image_{index:08}.jpg" for index in range(label, count, _CLASSES)]
        _write_copies(_jpeg(_THUMBNAIL, label), paths)
    return root


def _new_folder(count: int) -> str:
    if count < 1:
        raise LabkitError(f"count must be at least 1, not {count}.")
    return tempfile.mkdtemp(prefix="photos-")


def _write_copies(content: bytes, paths: list[str]) -> None:
    original = ""
    for path in paths:
        try:
            os.link(original, path)  # quick, and takes no space
        except OSError:  # the first one, too many links, or a file system without them
            Path(original := path).write_bytes(content)


def _jpeg(size: tuple[int, int], seed: int) -> bytes:
    patches = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(patches).resize(size, Image.Resampling.BICUBIC).save(buffer, "JPEG")
    return buffer.getvalue()
