import pickle

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

from labkit import Hdf5Dataset


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["images"] = np.arange(40).reshape(20, 2)
        file["meta/names"] = [f"né {index}" for index in range(20)]
        file["short"] = [1]
    return tmp_path / "data.h5"


@pytest.mark.parametrize("indices", [[7, 2, 7, -1, 0], [4, 3, 5, 3], [9], []])
def test_batch_may_be_unsorted_and_repeated(path, indices):
    dataset = Hdf5Dataset(path, ("images", "meta/names"), lambda pair: (pair[0].tolist(), pair[1]))
    expected = [([2 * (i % 20), 2 * (i % 20) + 1], f"né {i % 20}") for i in indices]
    assert dataset.__getitems__(indices) == [dataset[index] for index in indices] == expected


def test_byte_strings_are_text_if_they_can_be(path):
    with h5py.File(path, "r+") as file:
        file["fixed"] = np.array([b"\xff\xd8\xff", "né".encode()])
        file["variable"] = [b"\xff\xd8\xff", "né".encode()]
        file["pairs"] = np.array([[b"a", b"\xff"]] * 2)
    dataset = Hdf5Dataset(path, ("fixed", "variable", "pairs"), lambda row: (*row[:2], row[2].tolist()))
    expected = [(b"\xff\xd8\xff", b"\xff\xd8\xff", ["a", b"\xff"]), ("né", "né", ["a", b"\xff"])]
    assert repr(dataset.__getitems__([0, 1])) == repr(list(dataset)) == repr(expected)


def test_big_endian_rows_come_in_native_order(path):
    with h5py.File(path, "r+") as file:
        file["rows"] = np.array([[1.5, 2], [3, 4]], ">f4")
        file["labels"] = np.array([1, 258], ">i2")
        file["fields"] = np.array([([1, 2],), ([3, 4],)], [("box", ">i4", 2)])
    dataset = Hdf5Dataset(path, ("rows", "labels", "fields"), lambda row: (*row[:2], row[2]["box"]))
    batch = next(iter(DataLoader(dataset, 2)))
    assert [part.tolist() for part in batch] == [[[1.5, 2], [3, 4]], [1, 258], [[1, 2], [3, 4]]]
    assert all(part.dtype.isnative for part in dataset[1])


def test_variable_length_rows_are_read_only_in_native_order(path):
    with h5py.File(path, "r+") as file:
        for name, dtype in (("native", "=i4"), ("big", ">i4")):
            file.create_dataset(name, (1,), h5py.vlen_dtype(np.dtype(dtype)))[0] = [1, 2]
    assert Hdf5Dataset(path, "native")[0].tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"'big'.*native byte order"):
        Hdf5Dataset(path, "big")


def test_rows_own_their_memory(path):
    first, second = Hdf5Dataset(path, "images").__getitems__([1, 1])
    assert first.base is None and not np.shares_memory(first, second)


def test_subclass_keeps_its_getitem_in_batches(path):
    class Doubled(Hdf5Dataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    assert next(iter(DataLoader(Doubled(path, "images"), 2))).tolist() == [[0, 2], [4, 6]]


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_open_their_own_handle_after_the_parent_has_read(path, start):
    dataset = Hdf5Dataset(path, "meta/names")
    assert dataset[0] == "né 0"
    loader = DataLoader(dataset, 3, shuffle=True, num_workers=2, multiprocessing_context=start)
    assert sorted(name for batch in loader for name in batch) == sorted(dataset)


def test_file_is_opened_lazily(path):
    dataset = pickle.loads(pickle.dumps(Hdf5Dataset(path, "images")))
    with h5py.File(path, "r+") as file:  # refused while a reader has it open
        file["images"][0] = -1
    assert dataset[0].tolist() == [-1, -1]
    with pytest.raises(IndexError):
        dataset[20]


@pytest.mark.parametrize(
    ("keys", "advice"),
    [(None, "keys="), ("meta", "It has .*meta/names"), (["images", "short"], "same length")],
)
def test_wrong_keys_are_explained(path, keys, advice):
    with pytest.raises(ValueError, match=advice):
        Hdf5Dataset(path, keys)
