"""Decode an image file to an upright 8-bit RGB Pillow image, with Pillow or OpenCV."""

import functools
import io
import os
import struct
from contextlib import suppress

import numpy as np
from PIL import Image, ImageOps
from torch.utils.data import get_worker_info

from labkit.data.opencv import opencv_worker_init

_IMPORTING_PID = os.getpid()


def decode_with_pillow(path: str) -> Image.Image:
    with open(path, "rb") as file:
        try:
            image = Image.open(file)
            image.load()
            with suppress(SyntaxError, TypeError, ValueError, struct.error):  # only the EXIF is damaged
                ImageOps.exif_transpose(image, in_place=True)
        except MemoryError:
            raise
        except Exception as error:  # Pillow's plugins raise many types on damaged files
            raise _undecodable(path, "Pillow", error) from error
    return _to_rgb(image, path)


def _to_rgb(image: Image.Image, path: str) -> Image.Image:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        # convert() would clip 16-bit grey at 255 and leave a white picture.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "F" or (image.mode == "I" and np.any(np.asarray(image) >> 8)):
        kind = "float" if image.mode == "F" else "signed or 32-bit"
        raise OSError(
            f"{path!r} has {kind} pixels, and the file does not say which value is white. "
            "Pass a loader= that reads and scales them, or save the image with 8 or 16 unsigned bits."
        )
    image.info.pop("transparency", None)  # alpha is dropped, and convert() would warn about that
    return image.convert("RGB")


def decode_with_opencv(path: str) -> Image.Image:
    import cv2

    if get_worker_info() is not None or os.getpid() != _IMPORTING_PID:
        _make_worker_safe(os.getpid())
    with open(path, "rb") as file:  # cv2.imread cannot open every name that the OS allows
        encoded = file.read()
    # Before 4.13, OpenCV ignores a WebP's orientation.
    if _is_tiff_for_pillow(encoded) or encoded[8:12] == b"WEBP":
        return decode_with_pillow(path)
    try:
        bgr = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR) if encoded else None
    except cv2.error as error:
        raise _undecodable(path, "OpenCV", error) from error
    if bgr is None:
        raise _undecodable(path, "OpenCV", "it is damaged or in an unsupported format")
    # Pillow swaps the channels, since cv2.cvtColor would start the thread pool in the parent.
    return Image.frombytes("RGB", (bgr.shape[1], bgr.shape[0]), bgr.data, "raw", "BGR")


def _is_tiff_for_pillow(encoded: bytes) -> bool:
    """OpenCV blends alpha with black. Float, signed and 32-bit pixels need the check in `_to_rgb`."""
    if not encoded.startswith((b"II", b"MM")):
        return False
    try:
        return Image.open(io.BytesIO(encoded)).mode in ("RGBA", "F", "I")
    except (OSError, Image.DecompressionBombError):
        return False


@functools.cache
def _make_worker_safe(pid: int) -> None:
    """Runs once per process: a forked one inherits the cache, but has another pid."""
    opencv_worker_init()


def _undecodable(path: str, library: str, reason: object) -> OSError:
    return OSError(
        f"{library} cannot decode {path!r}: {reason}. "
        "Replace or remove the file, leave it out with is_valid_file=, or read it with your own loader=."
    )


DECODERS = {"pillow": decode_with_pillow, "opencv": decode_with_opencv}
