"""Each store that record_reads.py compares: a function that writes it, and returns one that opens it."""

import functools
import json
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

import labkit

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}

Records = list[dict[str, Any]]
Opener = Callable[[], Callable[[int], Any]]
Codec = tuple[Callable[[Any], bytes], Callable[[bytes], Any]]

OURS: Codec = msgspec.json.encode, msgspec.json.Decoder().decode


def record_store(records: Records, folder: Path, compress: bool) -> Opener:
    labkit.pack(records, folder / "store", compress=compress, progress=False)
    return lambda: labkit.RecordStore(folder / "store").__getitem__


def lmdb_store(records: Records, folder: Path, codec: Codec | None) -> Opener:
    import lmdb

    encode, decode = codec or (pickle.dumps, pickle.loads)
    with lmdb.open(str(folder), map_size=2**34) as database, database.begin(write=True) as transaction:
        for index, record in enumerate(records):
            transaction.put(index.to_bytes(8), encode(record), append=True)

    def open_store() -> Callable[[int], Any]:
        get = lmdb.open(str(folder), readonly=True, lock=False).begin(buffers=True).get
        return lambda index: decode(get(index.to_bytes(8)))

    return open_store


def granular_store(records: Records, folder: Path, codec: Codec | None) -> Opener:
    import granular

    encode, decode = codec or (granular.encoders["msgpack"], granular.decoders["msgpack"])
    with granular.DatasetWriter(folder / "store", {"record": "any"}, {"any": encode}) as writer:
        for record in records:
            writer.append({"record": record}, flush=False)

    def open_store() -> Callable[[int], Any]:
        reader = granular.DatasetReader(folder / "store", {"any": decode})
        return lambda index: reader[index]["record"]

    return open_store


def array_record_store(records: Records, folder: Path, codec: Codec | None) -> Opener:
    import msgpack
    from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

    encode, decode = codec or (msgpack.packb, msgpack.unpackb)
    writer = ArrayRecordWriter(str(folder / "store"), "group_size:1,uncompressed")
    for record in records:
        writer.write(encode(record))
    writer.close()

    def open_store() -> Callable[[int], Any]:
        options = "readahead_buffer_size:0,max_parallelism:0"  # its advice for random access
        reader = ArrayRecordReader(str(folder / "store"), options, file_reader_buffer_size=4096)
        return lambda index: decode(reader.read([index])[0])

    return open_store


def datasets_store(records: Records, folder: Path, codec: Codec | None) -> Opener:
    import datasets

    rows = [{"json": codec[0](record)} for record in records] if codec else records
    datasets.Dataset.from_list(rows).save_to_disk(folder / "store")

    def open_store() -> Callable[[int], Any]:
        dataset = datasets.load_from_disk(folder / "store")
        return (lambda index: codec[1](dataset[index]["json"])) if codec else dataset.__getitem__

    return open_store


def hdf5_store(records: Records, folder: Path, codec: Codec | None) -> Opener:
    import h5py

    encode, decode = codec or (json.dumps, json.loads)
    with h5py.File(folder / "store", "w") as file:
        file.create_dataset("records", data=list(map(encode, records)), dtype=h5py.string_dtype())

    def open_store() -> Callable[[int], Any]:
        column = h5py.File(folder / "store")["records"]
        return lambda index: decode(column[index])

    return open_store


# Each peer's usual form, and how many times as fast RecordStore is meant to be.
PEERS = {
    "LMDB, pickle": (lmdb_store, 1.5),
    "granular, msgpack": (granular_store, 1.5),
    "ArrayRecord, msgpack": (array_record_store, 1.5),
    "`datasets`": (datasets_store, 10),
    "h5py, JSON": (hdf5_store, 10),
}
STORES: dict[str, Callable[[Records, Path], Opener]] = {
    "`RecordStore`": functools.partial(record_store, compress=False),
    "`RecordStore`, compressed": functools.partial(record_store, compress=True),
    **{name: functools.partial(write, codec=None) for name, (write, _) in PEERS.items()},
    **{
        f"{name.partition(',')[0]}, our decoder": functools.partial(write, codec=OURS)
        for name, (write, _) in PEERS.items()
    },
}
