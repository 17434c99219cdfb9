import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from labkit import ImageFolder

pytestmark = pytest.mark.filterwarnings("error")

CORNERS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 60]]], np.uint8)
COLOUR = CORNERS.repeat(16, axis=0).repeat(32, axis=1)
GREY = COLOUR[..., 1]
# How a camera stores an upright picture, for each value of the orientation tag.
STORED = {
    1: COLOUR,
    2: COLOUR[:, ::-1],
    3: COLOUR[::-1, ::-1],
    4: COLOUR[::-1],
    5: COLOUR.swapaxes(0, 1),
    6: np.rot90(COLOUR),
    7: COLOUR[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(COLOUR, -1),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cat").mkdir()
    return tmp_path / "cat"


@pytest.fixture(params=["pillow", "opencv"])
def read(request, folder):
    return lambda: ImageFolder(folder.parent, decoder=request.param)[0][0]


def assert_shows(image, expected):
    assert (image.mode, image.size) == ("RGB", (64, 32))
    centres = np.s_[8::16, 16::32]  # clear of JPEG's ringing
    assert np.abs(np.asarray(image, int)[centres] - np.atleast_3d(expected)[centres]).max() <= 4


@pytest.mark.parametrize(
    ("mode", "extension"),
    [("RGB", extension) for extension in ("jpg", "png", "ppm", "bmp", "tif", "webp")]
    + [("CMYK", "jpg"), ("CMYK", "tif"), ("P", "png"), ("P", "bmp"), ("P", "tif")],
)
def test_colour(folder, read, mode, extension):
    image = Image.fromarray(COLOUR)
    (image.quantize(4) if mode == "P" else image.convert(mode)).save(folder / f"x.{extension}", lossless=True)
    assert_shows(read(), COLOUR)


@pytest.mark.parametrize("extension", ["png", "tif", "webp"])
@pytest.mark.parametrize("pixels", [COLOUR, GREY], ids=["colour", "grey"])
def test_alpha_is_dropped(folder, read, pixels, extension):
    image = Image.fromarray(pixels)
    image.putalpha(100)
    image.save(folder / f"x.{extension}", lossless=True)
    assert_shows(read(), pixels)


def test_a_palettes_transparency_is_dropped(folder, read):
    Image.fromarray(COLOUR).quantize(4).save(folder / "x.png", transparency=bytes([0, 90, 180, 255]))
    assert_shows(read(), COLOUR)


@pytest.mark.parametrize("extension", ["jpg", "png", "pgm", "tif"])
def test_grey(folder, read, extension):
    Image.fromarray(GREY).save(folder / f"x.{extension}")
    assert_shows(read(), GREY)


@pytest.mark.parametrize(
    ("pixels", "extension"),
    [(GREY, "png"), (GREY, "tif"), (GREY, "pgm"), (COLOUR, "png"), (COLOUR, "tif"), (COLOUR, "ppm")],
)
def test_sixteen_bits_are_scaled(folder, read, pixels, extension):
    cv2.imwrite(str(folder / f"x.{extension}"), np.atleast_3d(pixels)[..., ::-1].astype(np.uint16) * 256 + 99)
    assert_shows(read(), pixels)


@pytest.mark.parametrize(
    "pixels",
    [
        GREY.astype(np.float32) / 255,
        GREY.astype(np.float64) / 255,
        COLOUR.astype(np.float32) / 255,
        GREY.astype(np.int32) * 1000,
        GREY.astype(np.int16) - 100,
    ],
    ids=["float", "double", "float colour", "32 bits", "signed"],
)
def test_pixels_of_unknown_range_are_refused(folder, read, pixels):
    cv2.imwrite(str(folder / "x.tif"), pixels, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    with pytest.raises(OSError, match=r"x\.tif.*loader="):
        read()


def test_32_bit_pixels_that_fit_in_8_bits_are_kept(folder, read):
    Image.fromarray(GREY.astype(np.int32)).save(folder / "x.tif")
    assert_shows(read(), GREY)


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_pictures_come_out_upright(folder, read, orientation, extension):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(STORED[orientation]).save(folder / f"x.{extension}", exif=exif, lossless=True)
    image = read()
    assert_shows(image, COLOUR)
    assert image.getexif().get(ExifTags.Base.Orientation, 1) == 1  # or a transform would turn it again


@pytest.mark.parametrize("extension", ["jpg", "png"])
def test_image_with_damaged_exif_is_still_decoded(folder, read, extension):
    Image.fromarray(COLOUR).save(folder / f"x.{extension}", exif=b"Exif\0\0not a directory")
    assert_shows(read(), COLOUR)


@pytest.mark.parametrize("extension", ["jpg", "png"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.7])
def test_a_truncated_image_is_named(folder, read, kept, extension):
    path = folder / f"broken.{extension}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(OSError, match=rf"cannot decode .*broken\.{extension}.*is_valid_file"):
        read()
