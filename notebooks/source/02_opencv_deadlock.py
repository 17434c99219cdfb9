# %% [markdown]
# # 02 · The OpenCV deadlock
#
# > My Dataset only calls `cv2.imread`, `cvtColor` and `resize`. Training runs well until the last batch of
# > the first epoch, and then it stands still. There is no error, and the CPU is idle.
#
# **You will learn**
#
# - to tell a deadlock from slow work, and to find the worker and the line
# - what `fork` does to a library that has threads
# - which fixes work, which do not, and which popular one causes the hang
#
# **Needs** Linux, and OpenCV from PyPI, which labkit installs (conda-forge's build has another thread pool,
# and does not hang this way). No GPU. About 25 minutes to read, a minute to run, and 1.5 GB of memory.

# %%
# This cell does nothing where labkit is installed.
try:
    import labkit.course
except ModuleNotFoundError:
    print("labkit is not installed. On Colab or Kaggle, run this line. It leaves their packages as they are.")
    print("    %pip install --no-deps WHERE msgspec nvidia-ml-py zstandard")
    print("For WHERE, write the path of labkit's wheel or folder, or git+ and its URL.")

# %%
import multiprocessing

import cv2
import numpy as np
import pandas as pd
import psutil
import torch
from torch.utils.data import DataLoader, Dataset

import labkit
from labkit import course

live = course.begin("02")  # False where this machine cannot show it; the plots are then recordings
_, BUDGET = course.fit_to_memory()

# %% [markdown]
# ## The broken code
#
# **This hang is real, and it is provoked.** With today's OpenCV, that Dataset alone does not hang. We add
# three things that are common in real projects, numbered in the code:
#
# 1. The parent uses OpenCV before the workers start, to preview a photo.
# 2. The workers are started by `fork`, Linux's default up to Python 3.13.
# 3. Each worker asks for fewer OpenCV threads than the parent had.
#
# The photos are generated JPEG files. All are 224 × 224 pixels except the last, which is 1600 × 1200.


# %%
class Photos(Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = cv2.imread(self.paths[index])
        image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        image = cv2.resize(image, (32, 32))
        return torch.from_numpy(image).flatten() / 255, index % 10


def preview(photos, threads=4):
    cv2.setNumThreads(threads)  # 4 is the default on 4 cores; set so that every machine behaves alike
    photos[-1]
    course.wait_for_idle_threads()  # the moment that you would spend looking at the photo


def two_threads(worker_id):
    cv2.setNumThreads(2)


def train(prepare=preview, start="fork", init=two_threads, batches=200):
    torch.set_num_threads(1)  # leave the other cores to the workers
    photos = Photos(course.write_photos(32 * batches))
    prepare(photos)  # (1)
    loader = DataLoader(
        photos,
        batch_size=32,
        num_workers=2,
        multiprocessing_context=start,  # (2)
        worker_init_fn=init,  # (3)
    )
    model = torch.nn.Linear(32 * 32 * 3, 10)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for images, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()


# %% [markdown]
# **Predict.** How many of the 200 batches will arrive? Will one worker get stuck, or both? On which line?
#
# ## Run it
#
# `trial` runs the code in a child process, and ends it once the loader has waited `hang_after` seconds for a
# batch. Your kernel is safe.

# %%
broken = labkit.trial(train, label="broken", view="progress", hang_after=3, max_memory=BUDGET)

# %%
assert broken.outcome == "hung", "the loader should hang"
assert broken.trace.steps == 199, "every batch but the last should arrive"
(stuck,) = broken.trace.hang.stuck
assert (stuck.worker, stuck.activity) == (1, "lock"), "worker 1 should be waiting on a lock"
assert "cv2.cvtColor" in stuck.place.source, "it should be stuck inside OpenCV"

# %% [markdown]
# Progress stops one batch short. Worker 0 is idle, because it has done its share. Worker 1 has the last
# batch, and is waiting on a lock inside `cv2.cvtColor`. A slow worker would show as *working*, or as *waiting
# for input*. This one uses no CPU, and its wait has no timeout.
#
# Now turn one knob: what the workers tell OpenCV. A lot of advice says to call `cv2.setNumThreads(1)` in each
# worker, so that they do not compete for cores. From here on, side experiments use 50 batches, to save time.
#
# **Predict.** Which is safer: that call, or no call at all?


# %%
def one_thread(worker_id):
    cv2.setNumThreads(1)


knob = labkit.compare(
    {
        "no call in the workers": lambda: train(init=None, batches=50),
        "broken: setNumThreads(1)": lambda: train(init=one_thread, batches=50),
    },
    view="progress",
    hang_after=3,
    max_memory=BUDGET,
)

# %%
untouched, advised = knob.values()
assert untouched.outcome == "finished", "workers that leave the thread count alone should finish"
assert (advised.outcome, advised.trace.steps) == ("hung", 0), "the advice should hang before the first batch"
assert "setNumThreads(1)" in advised.trace.hang.stuck[0].place.source, "it should hang in that very call"

# %% [markdown]
# The advice *causes* the hang. Without the call the epoch finishes. With it, no batch arrives at all.
#
# ## What happened
#
# OpenCV splits a large image among a pool of threads. The first such image starts the helper threads, which
# then sleep until the next job. Here the preview started three: with the main thread, that makes four.

# %%
course.diagram("forked pool")

# %% [markdown]
# We can see this without PyTorch. Count the threads that one large image starts. Then fork, and ask the child
# how many threads it has, and how many OpenCV thinks it has.


# %%
def thread_ids():
    return {thread.id for thread in psutil.Process().threads()}


def look():
    return len(thread_ids()), cv2.getNumThreads()


if live:
    cv2.setNumThreads(1)  # ends the helpers of an earlier run of this cell
    cv2.setNumThreads(4)
    before = thread_ids()
    cv2.cvtColor(np.zeros((224, 224, 3), np.uint8), cv2.COLOR_BGR2RGB)
    after_small = len(thread_ids() - before)
    cv2.cvtColor(np.zeros((1200, 1600, 3), np.uint8), cv2.COLOR_BGR2RGB)
    after_large = len(thread_ids() - before)
    with multiprocessing.get_context("fork").Pool(1) as child:
        real, believed = child.apply(look)

    print(f"A small image started {after_small} helper threads, and a large one {after_large}.")
    print(f"The forked child has {real} thread. OpenCV in that child reports {believed}.")
    assert (after_small, after_large) == (0, 3), "only the large image should start the pool"
    assert (real, believed) == (1, 4), "the child should inherit the pool's record, but not its threads"

# %% [markdown]
# The worker's record of the pool is wrong, which does no harm until OpenCV tries to *shrink* the pool. It
# then waits, in the C library's `pthread_cond_destroy`, for a sleeping helper that the fork did not copy.
#
# | the worker calls | OpenCV then | result |
# | :-- | :-- | :-- |
# | nothing | keeps the pool, and the main thread does all the work | finishes |
# | `setNumThreads(2)` | shrinks the pool at the next large image | hangs at that image |
# | `setNumThreads(1)` | ends the helpers at once | hangs in that call |
# | `setNumThreads(0)` | bypasses the pool | finishes |
#
# So nothing is special about the last batch, except that it holds the first large photo. With
# `shuffle=True`, the hang would move from run to run.
#
# ## The diagnosis
#
# Every run carries a report, which was told nothing about this lesson. For a script of your own,
# `labkit run train.py` prints the same while the job hangs. The native frames appear where `py-spy` is
# installed and may attach.

# %%
broken.report

# %%
(finding,) = broken.report.findings
assert finding.cause == "fork-deadlock" and "cv2.cvtColor" in finding.source

# %% [markdown]
# ## The fix
#
# The report's edit works only if nothing turns the threads on again, as our `preview` does. We try its two ways
# further down. First, a fix that leaves the parent alone.
#
# Keep the workers away from the pool. `labkit.opencv_worker_init` calls `cv2.setNumThreads(0)` and
# `cv2.ocl.setUseOpenCL(False)`. Pass it as `worker_init_fn`, *in place of* any other thread setting in the
# workers.

# %%
runs = labkit.compare(
    {"broken": broken, "fixed": lambda: train(init=labkit.opencv_worker_init)},
    view="progress",
    max_memory=BUDGET,
)

# %%
assert (runs["fixed"].outcome, runs["fixed"].trace.steps) == ("finished", 200), "every batch should arrive"

# %% [markdown]
# All 200 batches arrive. The cost is that each image is processed on one thread. That is seldom a loss,
# since the workers already run side by side, and the parent keeps its pool. The slopes vary with the machine's load.
# A brief wait on a lock is normal; a deadlock never ends.
#
# It also works to give the workers no pool to inherit. In these three runs they still call
# `setNumThreads(2)`:
#
# - **No pool in the parent.** Call `cv2.setNumThreads(0)` before OpenCV's first use. This is the usual
#   advice, as a line under `import cv2`.
# - **`spawn`** starts each worker as a new Python process.
# - **`forkserver`** forks workers from a clean process that never ran the preview. It is Linux's default from
#   Python 3.14.

# %%
cures = labkit.compare(
    {
        "fixed: 0 before first use": lambda: train(lambda photos: preview(photos, threads=0), batches=50),
        "fixed: spawn": lambda: train(start="spawn", batches=50),
        "fixed: forkserver": lambda: train(start="forkserver", batches=50),
    },
    view="progress",
    max_memory=BUDGET,
)

# %%
for label, run in cures.items():
    assert (run.outcome, run.trace.steps) == ("finished", 50), f"{label} should deliver every batch"

# %% [markdown]
# All three finish. `spawn` and `forkserver` protect you from every library that has threads, but they cost
# time and memory: each worker imports PyTorch again, which is the long flat start of those two lines, and
# gets its own copy of the Dataset.
#
# ## Fixes that do not work
#
# The usual advice is two lines, `cv2.setNumThreads(0)` and `cv2.ocl.setUseOpenCL(False)`. Try the first one
# too late, and the second one alone.


# %%
def zero_after_use(photos):
    preview(photos)
    cv2.setNumThreads(0)


def opencl_off(photos):
    cv2.ocl.setUseOpenCL(False)
    preview(photos)


failures = labkit.compare(
    {
        "broken: 0 after first use": lambda: train(zero_after_use, batches=50),
        "broken: OpenCL off": lambda: train(opencl_off, batches=50),
    },
    view="progress",
    hang_after=3,
    max_memory=BUDGET,
)

# %%
for label, run in failures.items():
    assert (run.outcome, run.trace.steps) == ("hung", 49), f"{label} should still hang at the last batch"
    assert run.trace.hang.stuck[0].activity == "lock", f"{label} should still wait on a lock"

# %% [markdown]
# Both hang as before. `setNumThreads(0)` bypasses the pool but does not end its helpers, so the workers still
# inherit the record, and their own `setNumThreads(2)` brings it back into use. OpenCL is about running on a
# GPU, and has no part in this pool.
#
# Here is every attempt in one table.

# %%
attempts = {"fixed: opencv_worker_init": runs["fixed"], **cures, **failures, **knob}
pd.DataFrame(
    [(run.outcome, run.trace.steps, round(run.trace.peak / 1e6)) for run in attempts.values()],
    index=list(attempts),
    columns=["outcome", "batches delivered", "peak MB"],
)

# %% [markdown]
# ## Your turn
#
# This job hangs before its first batch. Make it finish, and keep the preview and the workers.
#
# The check runs your version on fresh data, and draws it against a known solution. Any fix passes that leaves the
# results as they are.


# %% tags=["exercise"]
def brightness(paths):
    return sum(int(cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2GRAY).mean()) for path in paths)


def total_brightness(paths):
    cv2.setNumThreads(4)
    brightness(paths[-1:])  # the preview
    course.wait_for_idle_threads()
    options = {"multiprocessing_context": "fork", "worker_init_fn": lambda _: cv2.setNumThreads(1)}
    return sum(DataLoader(paths, 30, num_workers=2, collate_fn=brightness, **options))


course.check("brightness", total_brightness)

# %% [markdown]
# <details><summary>Hint</summary>
#
# The table says on which line the worker is stuck. What does that call do to a pool that has no threads?
#
# </details>
#
# <details><summary>Solution</summary>
#
# ```python
# options = {"multiprocessing_context": "fork", "worker_init_fn": labkit.opencv_worker_init}
# ```
#
# </details>
#
# ### Spot it
#
# The same bug, in other clothes. Where is it?
#
# ```python
# threading.Thread(target=vocabulary.refresh).start()  # holds vocabulary.lock
# for batch in DataLoader(texts, num_workers=4):  # __getitem__ takes it too
#     ...
# ```
#
# <details><summary>Hint</summary>
#
# In what state is the lock at the moment of the fork, and who would release it?
#
# </details>
#
# <details><summary>Solution</summary>
#
# The workers get a copy of the held lock, but not the thread that holds it. Join the thread first, or use
# `forkserver`.
#
# </details>
#
# ## Explore
#
# Which combinations hang, and when?
#
# Earlier runs stay as faint lines, and no setting can pass the budget.


# %%
def train_with(parent_threads=4, worker_threads=2, start="fork", batches=50):
    train(
        lambda photos: preview(photos, parent_threads),
        start,
        lambda worker_id: cv2.setNumThreads(worker_threads),
        batches,
    )


labkit.explore(
    train_with,
    parent_threads=range(5),
    worker_threads=range(5),
    start=["fork", "forkserver", "spawn"],
    batches=[10, 50, 200],
    view="progress",
    hang_after=3,
    max_memory=BUDGET,
)

# %% [markdown]
# ## Remember
#
# 1. `fork` copies a library's memory but not its threads. What the parent did before the fork matters.
# 2. A worker that waits on a lock, uses no CPU and delivers nothing is stuck, not slow. Find its line.
# 3. In forked workers use `cv2.setNumThreads(0)`, never `1`. Or start them with `spawn` or `forkserver`.
