import copy
import dataclasses
import enum
import gc
import io
import pickle
import threading
from collections.abc import Sequence

import cloudpickle
import numpy as np
import pandas
import psutil
import pyarrow
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from labkit import SharedList
from labkit.data import shared_list

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
any_text = st.text(st.characters() | st.sampled_from("\x00\x80\udc80\ud800"))
items = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text | st.binary(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(any_text, inner),
    max_leaves=5,
)
PATHS = [f"train/é{index % 100}/{index}.jpg" for index in range(10_000)]


def through_torch_save(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@seeded
@given(st.lists(items) | st.lists(any_text))
def test_items_read_back_with_their_types(original):
    shared = SharedList(iter(original))
    assert repr(list(shared)) == repr(original)
    assert repr([shared[index] for index in range(-len(shared), len(shared))]) == repr(original * 2)
    assert repr(list(pickle.loads(pickle.dumps(shared)))) == repr(original)


@seeded
@given(st.lists(st.integers() | any_text, max_size=12), st.slices(14))
def test_a_slice_is_shared_too(original, which):
    part = SharedList(original)[which]
    assert isinstance(part, SharedList)
    assert list(part) == original[which]


def test_it_is_a_read_only_sequence():
    shared = SharedList(["a", 2, "a", [4]])
    assert isinstance(shared, Sequence)
    assert (shared.index(2), shared.count("a"), 2 in shared, 3 in shared) == (1, 2, True, False)
    assert list(reversed(shared)) == [[4], "a", 2, "a"]
    assert shared[np.int64(1)] == shared[torch.tensor(1)] == 2
    assert repr(shared) == "SharedList(['a', 2, 'a', ... 1 more])"
    assert not SharedList()
    with pytest.raises(TypeError):
        shared[0] = "b"
    shared[3].append(5)
    assert shared == ["a", 2, "a", [4]]
    assert shared != ["a", 2, "a"]
    assert shared != ["a", 2, "a", [5]]


@pytest.mark.parametrize("index", [3, -4, 2**70])
def test_an_index_out_of_range_gives_the_length(index):
    with pytest.raises(IndexError, match="of 3 items"):
        SharedList("abc")[index]


@pytest.mark.parametrize("index", ["0", 1.0, None, [0, 1], (0, 1), np.array([0, 1]), torch.tensor([0, 1])])
def test_other_indices_are_refused(index):
    with pytest.raises(TypeError, match="integers or slices"):
        SharedList("abc")[index]


def test_an_item_that_does_not_pickle_is_named():
    with pytest.raises(TypeError, match=r"Item 1 \(dict\).*lock"):
        SharedList(["a", {"guard": threading.Lock()}])


@pytest.mark.parametrize("table", [pandas.DataFrame, pyarrow.table])
def test_a_table_is_refused_with_a_way_to_pass_its_rows(table):
    columns = {"path": ["a.jpg", "b.jpg"], "label": [0, 1]}
    with pytest.raises(TypeError, match=r"not its rows.*itertuples\(index=False, name=None\)"):
        SharedList(table(columns))
    rows = pandas.DataFrame(columns).itertuples(index=False, name=None)
    assert SharedList(rows) == [("a.jpg", 0), ("b.jpg", 1)]


def test_the_iterables_own_error_passes_through():
    with pytest.raises(TypeError, match=r"^object of type"):
        SharedList(map(len, ["a", 1]))


def test_classes_that_cannot_be_imported_keep_their_identity():
    @dataclasses.dataclass
    class Box:
        side: object

    class Split(enum.StrEnum):
        TRAIN = "train"

    shared = SharedList([Box(1), Split.TRAIN, Box(Box(2))])
    assert shared[1] is Split.TRAIN
    assert shared[::2] == [Box(1), Box(Box(2))]


def test_rows_of_a_tensor_do_not_each_store_the_table():
    table = torch.arange(200_000.0).reshape(100, -1)
    rows = SharedList(table)
    assert rows.nbytes < 2 * table.nbytes
    assert torch.equal(torch.stack(list(rows)), table)


def test_size_is_the_text_and_under_ten_bytes_per_item():
    text = len("".join(PATHS).encode())
    assert text < SharedList(PATHS).nbytes <= text + 10 * len(PATHS)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        through_torch_save,
        lambda value: pickle.loads(pickle.dumps(value)),
        lambda value: pickle.loads(cloudpickle.dumps(value)),
    ],
)
def test_a_copy_outlives_the_original(duplicate):
    assert duplicate(SharedList(PATHS)) == PATHS


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shared_list, "_FORMAT", 2)
        saved = pickle.dumps(SharedList("abc"))
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        pickle.loads(saved)


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_alone(enabled):
    def state(_=None):
        return gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()

    (gc.enable if enabled else gc.disable)()
    try:
        before = state()
        assert list(SharedList(map(state, range(2)))) == [before, before]
        assert state() == before
    finally:
        gc.enable()


def test_descriptors_are_given_back_and_small_lists_take_none():
    before = psutil.Process().num_fds()
    small = [SharedList("abc") for _ in range(20)]
    for _ in small:
        SharedList(PATHS)
        with pytest.raises(TypeError):
            SharedList([threading.Lock()])
    assert psutil.Process().num_fds() < before + 10
