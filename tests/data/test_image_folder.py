import os
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from labkit import ImageFolder, SharedList

# In torchvision's order: a folder's own files come first, and "a-b" sorts between "a" and "a/z".
FILES = ["10/x.bmp", "2/x.JPG", "Zebra/x.webp", "cat/10.png", "cat/9.jpeg", "cat/z.png"]
FILES += ["cat/a/x.png", "cat/a-b/x.png", "cat/a/z/x.tif", "cat/folder.jpg/x.ppm", "猫/é x.png"]


def add_images(root, names):
    for shade, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 3), (20 * shade, 100, 200)).save(root / name)


def names_in(dataset):
    return [os.path.relpath(path, dataset.root) for path, _ in dataset.samples]


@pytest.fixture
def root(tmp_path):
    add_images(tmp_path / "photos", FILES)
    (tmp_path / "photos/cat/notes.txt").write_text("stray")
    (tmp_path / "photos/stray.jpg").write_text("in no class")
    return tmp_path / "photos"


def test_order_and_attributes(root):
    dataset = ImageFolder(root)
    assert names_in(dataset) == FILES
    assert dataset.classes == ["10", "2", "Zebra", "cat", "猫"]
    assert dataset.class_to_idx["cat"] == 3
    assert dataset.targets == [0, 1, 2, 3, 3, 3, 3, 3, 3, 3, 4]
    assert torch.tensor(dataset.targets).tolist() == np.array(dataset.targets).tolist() == dataset.targets
    assert dataset.imgs is dataset.samples
    assert "11 images in 5 classes" in repr(dataset)


@pytest.mark.slow
@pytest.mark.parametrize("as_given", [str, lambda path: path, lambda path: f"{path}/", lambda _: "~/photos"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"transform": np.flipud, "target_transform": str},
        {"loader": os.path.getsize, "is_valid_file": lambda path: "cat" in path, "allow_empty": True},
    ],
)
def test_it_agrees_with_torchvision(root, monkeypatch, as_given, options):
    datasets = pytest.importorskip("torchvision.datasets")
    monkeypatch.setenv("HOME", str(root.parent))
    (root / "linked").symlink_to(root / "cat")
    ours, theirs = ImageFolder(as_given(root), **options), datasets.ImageFolder(as_given(root), **options)
    assert set(vars(theirs)) <= set(dir(ours))
    for name in set(vars(theirs)) - {"loader", "transforms"}:
        assert getattr(ours, name) == getattr(theirs, name), name
    assert (ours.transforms is None) == (theirs.transforms is None)
    for (image, target), (their_image, their_target) in zip(ours, theirs, strict=True):
        assert np.array_equal(image, their_image)
        assert target == their_target


def test_transforms_and_loader_apply(root):
    dataset = ImageFolder(root, str.upper, str, os.path.basename)
    assert dataset[-1] == ("É X.PNG", "4")
    assert dataset.transforms("a", 1) == ("A", "1")
    assert pickle.loads(pickle.dumps(dataset))[0] == ("X.BMP", "0")


def test_is_valid_file_replaces_the_extensions(root):
    dataset = ImageFolder(root, is_valid_file=lambda path: path.endswith(".txt"), allow_empty=True)
    assert (names_in(dataset), dataset.extensions) == (["cat/notes.txt"], None)


def test_a_subclass_can_choose_the_classes(root):
    class Two(ImageFolder):
        def find_classes(self, directory):
            return ["猫", "2"], {"猫": 0, "2": 1}

    assert Two(root).targets == [1, 0]


def test_hidden_and_system_files_are_ignored(root):
    add_images(root, [".ipynb_checkpoints/x.png", "cat/.ipynb_checkpoints/x.png", "__MACOSX/cat/x.png"])
    (root / "cat/._9.jpeg").write_bytes(b"\0\5\26\7")
    dataset = ImageFolder(root)
    assert (names_in(dataset), len(dataset.classes)) == (FILES, 5)


def test_links_are_followed_but_not_in_circles(tmp_path):
    add_images(tmp_path, ["elsewhere/x.png", "root/cat/x.png"])
    cat = tmp_path / "root/cat"
    for name, target in {
        "y.png": "x.png",
        "far": "../../elsewhere",
        "here": ".",
        "up": "..",
        "me": "me",
    }.items():
        (cat / name).symlink_to(target)
    assert names_in(ImageFolder(cat.parent)) == ["cat/x.png", "cat/y.png", "cat/far/x.png"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("decoder", ["pillow", "opencv"])
def test_undecodable_names_are_read(tmp_path, decoder):
    add_images(tmp_path, [os.fsdecode(b"caf\xe9/\xff.png")])
    assert ImageFolder(tmp_path, decoder=decoder)[0][0].getpixel((0, 0)) == (0, 100, 200)


def test_mistakes_say_what_to_do(root):
    with pytest.raises(FileNotFoundError, match="missing"):
        ImageFolder(root / "missing")
    with pytest.raises(FileNotFoundError, match="no class folders"):
        ImageFolder(root / "Zebra")
    with pytest.raises(ValueError, match='"pillow" or "opencv"'):
        ImageFolder(root, decoder="cv2")
    with pytest.raises(ValueError, match="not both"):
        ImageFolder(root, loader=Image.open, decoder="opencv")
    (root / "dog").mkdir()
    with pytest.raises(FileNotFoundError, match=r"dog.*allow_empty=True"):
        ImageFolder(root)
    assert "dog" in ImageFolder(root, allow_empty=True).classes


def test_no_object_is_kept_for_a_sample(tmp_path):
    add_images(tmp_path, ["cat/x.png"])
    for index in range(8000):
        os.link(tmp_path / "cat/x.png", tmp_path / f"cat/{index}.png")
    tracemalloc.start()
    try:
        dataset = ImageFolder(tmp_path)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert isinstance(dataset.targets, SharedList)
    assert kept < 30 * len(dataset)  # a path alone is over 100 bytes


@pytest.mark.slow
@pytest.mark.parametrize(("start_method", "decoder"), [("fork", "pillow"), ("spawn", "opencv")])
def test_workers_read_what_the_parent_reads(root, start_method, decoder):
    dataset = ImageFolder(root, np.array, decoder=decoder)
    [(images, targets)] = DataLoader(dataset, 16, num_workers=1, multiprocessing_context=start_method)
    assert np.array_equal(images, [image for image, _ in dataset])
    assert targets.tolist() == dataset.targets
