# %% [markdown]
# # 00 · Start here
#
# Each lesson makes PyTorch training fail for real, on your machine, while a live plot shows it happen. Then
# it shows the fix on the same axes. This tour introduces the calls that every lesson uses.
#
# **You will learn**
#
# - to run code under a memory budget, and to compare two versions of it
# - to read RSS, PSS and USS, and which of them you may add up
#
# **Needs** five minutes and 1 GB of memory. No GPU, and nothing is downloaded.

# %%
# This cell does nothing where labkit is installed.
try:
    import labkit.course
except ModuleNotFoundError:
    print("labkit is not installed. On Colab or Kaggle, run this line. It leaves their packages as they are.")
    print("    %pip install --no-deps WHERE msgspec nvidia-ml-py zstandard")
    print("For WHERE, write the path of labkit's wheel or folder, or git+ and its URL.")

# %%
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import labkit
from labkit import course

live = course.begin("00")  # False where this machine cannot show it; the plots are then recordings

# %% [markdown]
# ## Watch a loop fail
#
# This loop trains a tiny model, and saves every batch of outputs "for later".


# %%
def train(save_outputs=True, steps=600):
    model = nn.Linear(512, 1000)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    saved = []
    for _ in range(steps):
        outputs = model(torch.randn(256, 512))
        optimizer.zero_grad()
        outputs.square().mean().backward()
        optimizer.step()
        if save_outputs:
            saved.append(outputs.detach())


# %% [markdown]
# `labkit.trial` runs a function in a child process, and plots its memory. At the budget it ends that process,
# as the system would at the real limit, so your kernel is always safe. Interrupt (■) stops a trial too.
#
# The first trial takes a few seconds to start. Later ones start at once.

# %%
broken = labkit.trial(train, label="broken", max_memory="600MB")

# %% [markdown]
# The loop needed no extra call: labkit counts its steps by itself. *Growth* is the rise from just before the first
# step, so it leaves imports and set-up out.
#
# ## Compare it with a fix
#
# `labkit.compare` takes earlier runs and new functions. In every lesson, **broken is orange** and **fixed is
# blue**.

# %%
runs = labkit.compare({"broken": broken, "fixed": lambda: train(save_outputs=False)}, max_memory="600MB")

# %% [markdown]
# Every lesson states its claims as assertions on what it has just measured. If a cell like this one passes,
# the text is true on your machine.

# %%
assert broken.outcome == "over-budget", "saving the outputs should pass the budget"
assert runs["fixed"].outcome == "finished", "the fixed loop should stay within it"
assert runs["fixed"].trace.growth < broken.trace.growth / 3

# %% [markdown]
# The numbers behind a plot are a pandas DataFrame, with one row for each sample.

# %%
broken.to_frame().tail(3).round(1)

# %% [markdown]
# ## RSS, PSS and USS
#
# A DataLoader's workers are separate processes. On Linux one usually starts as a *fork*: a clone that shares its
# parent's memory, in blocks of 4 KB called *pages*. So "how much memory does this worker use?" has three answers:
# its resident (RSS), proportional (PSS) and unique (USS) set size. They differ in how they count a shared page.

# %%
course.diagram("shared pages")

# %% [markdown]
# Here two workers read one tensor of 300 MB.
#
# **Predict.** If you add up what `top` shows for the three processes, what do you get?


# %%
def read_with_workers():
    dataset = TensorDataset(torch.ones(75_000, 1000))
    for _ in DataLoader(dataset, batch_size=100, num_workers=2, multiprocessing_context="fork"):
        pass


reading = labkit.trial(read_with_workers, label="2 workers", max_memory="1GB")

# %%
samples = reading.to_frame(per_process=True)
halfway = samples[samples.step >= 375].seconds.min()
table = samples[samples.seconds == halfway].set_index("process")[["rss_mb", "pss_mb", "uss_mb"]]
table.loc["sum"] = table.sum()
table.round().astype("Int64")

# %%
assert table.rss_mb["sum"] > 2 * reading.trace.peak / 1e6, "RSS should count the shared tensor three times"
assert table.rss_mb["worker 0"] > 300 > 3 * table.uss_mb["worker 0"], "a worker should own little of its RSS"

# %% [markdown]
# By RSS, each process has the whole tensor, and the sum is far more than the plot's. There is only one copy.
#
# | figure | a shared page counts | use it to ask |
# | :-- | :-- | :-- |
# | **RSS**, the `RES` column of `top` | in full, in every process | How large is this *single* process? Never add it up. |
# | **PSS** | split among those that share it | How much do these processes use *together*? |
# | **USS** | not at all | What would ending this process free? |
#
# labkit's upper plot is a sum of PSS, and its lower one is each worker's USS. Both leave out file cache,
# which the system can drop at any time. The upper one lies a little above this table's sum. Trials are forked
# from a helper that has PyTorch loaded, and the plot counts all that they share with it.
#
# ## Watch your own code
#
# `labkit.monitor` records the kernel itself, and the workers that it starts. It only watches, and your
# variables are there afterwards. If memory grows, it names the variable and the line:
# [07 · Diagnose your own](07_diagnose_your_own.ipynb) shows how.

# %%
with labkit.monitor(label="in this kernel") as run:
    train(save_outputs=False, steps=300)

# %%
assert (run.outcome, run.trace.steps) == ("finished", 300)

# %% [markdown]
# ## The lessons
#
# Each stands alone, and takes about 25 minutes.
#
# | lesson | the symptom |
# | :-- | :-- |
# | [01 · The worker list leak](01_worker_list_leak.ipynb) | RAM rises through the epoch, but only with workers. |
# | [02 · The OpenCV deadlock](02_opencv_deadlock.ipynb) | Training stands still, with no error and an idle CPU. |
# | [03 · Graph-retained features](03_graph_retained_features.ipynb) | You keep a few kilobytes a step, and lose megabytes. |
# | [04 · Appended GPU tensors](04_appended_gpu_tensors.ipynb) | Evaluation runs out of memory part of the way through. |
# | [05 · A corpus larger than RAM](05_corpus_larger_than_ram.ipynb) | A few hundred megabytes on disk become gigabytes in memory. |
# | [06 · Leftover processes](06_leftover_processes.ipynb) | The job is dead, and its memory is still taken. |
# | [07 · Diagnose your own](07_diagnose_your_own.ipynb) | Your own loop grows or hangs, and you do not know why. |
# | [08 · Mysteries](08_mysteries.ipynb) | Ten loops with no label. Read the plot, and name the cause. |
# | [09 · One step](09_one_step.ipynb) | Nothing leaks, and the step still does not fit. |
# | [10 · Sudden peaks](10_sudden_peaks.ipynb) | It ran for an hour, and died in one step. |
# | [11 · Who waits for whom](11_who_waits_for_whom.ipynb) | The job stands still, and no DataLoader is to blame. |
