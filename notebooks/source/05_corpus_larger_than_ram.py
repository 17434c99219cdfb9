# %% [markdown]
# # 05 · A corpus larger than RAM
#
# > I have 2 million small records in 10,000 gzipped JSON files, some 200 MB in all. Loaded, they take 5 or
# > 6 GB. If I read them on demand, shuffling opens a whole file for each record. If I read them in order, I
# > cannot shuffle.
#
# **You will learn**
#
# - why data grows on its way from disk to RAM, and by how much
# - what reading on demand and reading in order each cost
# - to shuffle a corpus that stays on disk, and why its RSS is no leak
#
# **Needs** about 25 minutes to read, a minute to run, 1.5 GB of memory and 300 MB of disk. No GPU.

# %%
# This cell does nothing where labkit is installed.
try:
    import labkit.course
except ModuleNotFoundError:
    print("labkit is not installed. On Colab or Kaggle, run this line. It leaves their packages as they are.")
    print("    %pip install --no-deps WHERE msgspec nvidia-ml-py zstandard")
    print("For WHERE, write the path of labkit's wheel or folder, or git+ and its URL.")

# %%
import gzip
import json
import os
import random
import tempfile
import time
import tracemalloc

import h5py
import pandas as pd
import psutil
from torch.utils.data import DataLoader, Dataset, Subset

import labkit
from labkit import course

SCALE, BUDGET = course.fit_to_memory()  # the scale is 1, unless memory is short
LIMIT = course.baseline() + 450e6 * SCALE  # the baseline is what Python and PyTorch take

# %% [markdown]
# ## The broken code
#
# We generate a twentieth as many records, each about twice as large: 100,000 in 500 files. They are sorted by
# topic, as a crawl often is.


# %%
def inflate(path):
    with gzip.open(path) as file:
        return file.read()


folder = tempfile.TemporaryDirectory()  # removed when the kernel shuts down
PER_FILE = 200
paths = course.write_corpus(files=int(500 * SCALE), records_per_file=PER_FILE, folder=folder.name)
COUNT, on_disk = len(paths) * PER_FILE, sum(map(os.path.getsize, paths))
print(f"{COUNT:,} records, {on_disk / 1e6:.0f} MB on disk. One of them:")
print(inflate(paths[0])[:150].decode(), "…")

# %% [markdown]
# The obvious Dataset reads everything in `__init__`.


# %%
def read_file(path):
    with gzip.open(path, "rt") as file:
        return [json.loads(line) for line in file]


class LoadEverything(Dataset):
    def __init__(self, paths):
        self.records = []
        for path in paths:
            self.records.extend(read_file(path))

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        return self.records[index]


def topics(records):
    return [record["topic"] for record in records]


def epoch(dataset, workers=0):
    loader = DataLoader(dataset, batch_size=250, shuffle=True, num_workers=workers, collate_fn=topics)
    return sum(len(batch) for batch in loader)


# %% [markdown]
# **Predict.** The budget leaves 450 MB for the data. Will the corpus fit?
#
# ## Run it

# %%
broken = labkit.trial(lambda: epoch(LoadEverything(paths)), label="broken", view="time", max_memory=LIMIT)

# %%
assert broken.outcome == "over-budget" and broken.trace.steps == 0, "it should die before its first batch"
assert broken.trace.growth > 8 * on_disk

# %% [markdown]
# It dies before the first batch, having used many times the size of the files.
#
# ## What happened
#
# Two factors multiply. Weigh ten files at each stage:

# %%
some = paths[:10]
stages = {"gzip files": sum(map(os.path.getsize, some))}
stages["JSON text"] = sum(len(inflate(path)) for path in some)
tracemalloc.start()
loaded = LoadEverything(some)
stages["Python objects"] = tracemalloc.get_traced_memory()[0]
tracemalloc.stop()

sizes = pd.DataFrame({"bytes a record": stages}) // len(loaded)
sizes["× the stage before"] = sizes["bytes a record"] / sizes["bytes a record"].shift()
sizes["× the files"] = sizes["bytes a record"] / sizes["bytes a record"].iloc[0]
sizes["GB for 2 million (forecast)"] = sizes["bytes a record"] * 2e6 / 1e9
sizes.round(1).map("{:,.4g}".format).replace("nan", "")

# %%
_, compression, overhead = sizes["× the stage before"]
assert overhead > 4 and compression > 2, "both factors should matter"

# %% [markdown]
# The first factor is **compression**. The second is **object overhead**: a five-letter word takes 9 bytes in
# JSON, but about 55 as a Python string, and 8 more for its place in a list. Long texts suffer less than these
# short words and numbers do.
#
# ## The diagnosis
#
# Every run carries a report, which was told nothing about this lesson.

# %%
broken.report

# %%
(finding,) = broken.report.findings
assert (finding.cause, finding.holder) == ("accumulated-objects", "self.records")

# %% [markdown]
# ## Two ways out that do not work
#
# **Read on demand.** Keep only the paths, and fetch each record when it is asked for. But gzip cannot jump to
# the middle of a file.


# %%
class OnDemand(Dataset):
    def __init__(self, paths):
        self.paths, self.bytes_inflated = paths, 0

    def __len__(self):
        return len(self.paths) * PER_FILE

    def __getitem__(self, index):
        text = inflate(self.paths[index // PER_FILE])
        self.bytes_inflated += len(text)
        return json.loads(text.splitlines()[index % PER_FILE])


def microseconds_a_read(dataset, reads=1000):
    indices = random.sample(range(len(dataset)), reads)
    started = time.process_time()
    for index in indices:
        dataset[index]
    return (time.process_time() - started) / reads * 1e6


on_demand = OnDemand(paths)
costs = {"gzip, on demand": microseconds_a_read(on_demand)}
wasted = 1 - 1000 * sizes["bytes a record"]["JSON text"] / on_demand.bytes_inflated
print(f"1,000 shuffled reads inflated {on_demand.bytes_inflated / 1e6:.0f} MB, and threw {wasted:.1%} away.")

# %%
assert wasted > 0.99

# %% [markdown]
# Memory is flat, but every epoch now inflates the whole corpus 200 times.
#
# **Read in order,** through a shuffle buffer, as streaming loaders do. That wastes nothing. But a record can
# only swap places with those that are in the buffer with it.
#
# **Predict.** There are ten topics. How many will a batch of 250 hold, with a buffer of 2,000 records?


# %%
def through_buffer(items, size):
    buffer = []
    for item in items:
        buffer.append(item)
        if len(buffer) > size:
            yield buffer.pop(random.randrange(size))
    yield from random.sample(buffer, len(buffer))


by_file = [topics(read_file(path)) for path in paths]
in_order = [topic for file in by_file for topic in file]
files_shuffled = [topic for file in random.sample(by_file, len(by_file)) for topic in file]
orders = {
    "in order, with a buffer": list(through_buffer(in_order, 2000)),
    "files shuffled, with a buffer": list(through_buffer(files_shuffled, 2000)),
    "a true shuffle": random.sample(in_order, COUNT),
}
course.draw_batches(orders, batch_size=250)

# %%
commonest = []
for order in orders.values():
    batches = pd.Series(order).groupby(lambda row: row // 250)
    commonest.append(batches.agg(lambda batch: batch.value_counts().max()).mean() / 250)
assert commonest[0] > 0.7 > commonest[1] > 1.3 * commonest[2], (
    "only a true shuffle should balance the batches"
)

# %% [markdown]
# In order, the model sees one topic for a long time, and forgets the others. Shuffling the files helps a lot,
# and is what to do if you must stream. But the mix still drifts, and records of one file still arrive together.
#
# ## The fix
#
# Convert the corpus **once** into a file in which any record can be reached directly. Two ways:
#
# - **HDF5** is the usual advice. It has two traps: a handle must not cross a fork, and the indices of a
#   batch must be sorted and distinct. `labkit.Hdf5Dataset` deals with both.
# - **`labkit.pack`** writes the records end to end with their offsets, and `labkit.RecordStore` maps that file.
#   In a terminal it is `labkit pack corpus/ --out corpus.arrow`.

# %%
with h5py.File(f"{folder.name}/corpus.h5", "w") as file:
    column = file.create_dataset("records", (COUNT,), h5py.string_dtype())
    for number, path in enumerate(paths):
        column[number * PER_FILE : (number + 1) * PER_FILE] = inflate(path).splitlines()
hdf5 = labkit.Hdf5Dataset(f"{folder.name}/corpus.h5", transform=json.loads)

store = labkit.pack(paths, f"{folder.name}/corpus.arrow", progress=False)

# %%
fixes = labkit.compare(
    {"broken": broken, "fixed: HDF5": lambda: epoch(hdf5), "fixed: RecordStore": lambda: epoch(store)},
    view="time",
    max_memory=LIMIT,
)

# %%
for label in ("fixed: HDF5", "fixed: RecordStore"):
    assert fixes[label].value == COUNT, f"{label} should deliver every record"
    assert fixes[label].trace.growth < broken.trace.growth / 4, f"{label} should need little"
assert store[1234] == hdf5[1234] == on_demand[1234]

# %% [markdown]
# Both get through a whole shuffled epoch in a small part of the memory. `RecordStore`'s line is short because it
# finishes first, and the steps in HDF5's are its own cache filling. Both need several times the disk space.
# `compress=True` wins most of the space back, and still allows any order.

# %%
small = labkit.pack(paths, f"{folder.name}/small.arrow", compress=True, progress=False)
packed = {"HDF5": hdf5, "RecordStore": store, "RecordStore, compressed": small}
costs |= {name: microseconds_a_read(dataset, 10_000) for name, dataset in packed.items()}
megabytes = [on_disk / 1e6, *(os.path.getsize(dataset.path) / 1e6 for dataset in packed.values())]
table = pd.DataFrame({"µs a random read": costs.values(), "MB on disk": megabytes}, index=list(costs))
table.round().astype(int)

# %%
assert costs["RecordStore"] < costs["gzip, on demand"] / 10 and megabytes[3] < megabytes[2] / 2

# %% [markdown]
# ## A leak that is none
#
# Watch `top` while a process reads the store, and you will see it grow by the size of the file. Linux splits RSS
# into pages that a file backs, and *anonymous* ones that nothing backs.


# %%
def resident_bytes():
    process = psutil.Process().memory_info()
    return {"RSS": process.rss, "backed by files": process.shared, "anonymous": process.rss - process.shared}


fresh = labkit.RecordStore(store.path)
before = pd.Series(resident_bytes())
epoch(fresh)
rise = (pd.Series(resident_bytes()) - before) / 1e6
rise.round().astype(int).to_frame("MB added by one epoch")

# %%
assert rise["backed by files"] > 0.8 * megabytes[2] and rise["anonymous"] < rise["RSS"] / 4

# %%
course.diagram("mapped file")

# %% [markdown]
# Those pages are the system's file cache. All workers share one copy, and Linux drops it when memory is short,
# rather than kill your job. So labkit's plots leave it out. If the store is larger than RAM, reads wait for the
# disk, and nothing else changes.
#
# ## Your turn
#
# This function gives every record once, in a truly random order. Make it do so without holding them all.
#
# The check draws your version against a known solution. Any fix passes that yields every record once, fully
# shuffled. You may write a file.


# %% tags=["exercise"]
def shuffled(paths):
    records = [record for path in paths for record in read_file(path)]
    for index in random.sample(range(len(records)), len(records)):
        yield records[index]


course.check("shuffle", shuffled)

# %% [markdown]
# <details><summary>Hint</summary>
#
# The loop needs only `len(records)` and `records[index]`. A trial's `tempfile.mkdtemp()` is removed for you.
#
# </details>
#
# <details><summary>Solution</summary>
#
# ```python
# records = labkit.pack(paths, tempfile.mkdtemp() + "/records.arrow")
# ```
#
# </details>
#
# ### Spot it
#
# The same bug, in other clothes. Where is it?
#
# ```python
# def __getitem__(self, index):
#     if index not in self.cache:
#         self.cache[index] = self.parse(index)
#     return self.cache[index]
# ```
#
# <details><summary>Hint</summary>
#
# What does the cache hold at the end of an epoch? And with four workers?
#
# </details>
#
# <details><summary>Solution</summary>
#
# It loads everything too, only slowly, and each worker fills a cache of its own. Leave caching to the system's file
# cache, which is shared and gives way.
#
# </details>
#
# ## Explore
#
# How many files fit in memory? What do workers add to each Dataset?
#
# Earlier runs stay as faint lines, and no setting can pass the budget.


# %%
def read_with(dataset="load everything", files=100, workers=0):
    if dataset == "load everything":
        epoch(LoadEverything(paths[:files]), workers)
    else:
        epoch(Subset(store, range(files * PER_FILE)), workers)


labkit.explore(
    read_with,
    dataset=["load everything", "RecordStore"],
    files=[50, 100, 200, len(paths)],
    workers=range(3),
    view="time",
    max_memory=BUDGET,
)

# %% [markdown]
# ## Remember
#
# 1. Size on disk × compression × object overhead = size in RAM. Weigh a few files before you load them all.
# 2. gzip files can only be read in order, and a buffer is not a shuffle. Convert once to random access.
# 3. Mapped pages count in RSS, but are cache. Judge a job by its anonymous memory.
