# %% [markdown]
# # 04 · Appended GPU tensors
#
# > Training works, but evaluation dies part of the way through with `CUDA out of memory`. It does less work
# > than training, and a smaller batch does not help. I only collect the predictions, to compute my metrics at
# > the end.
#
# **You will learn**
#
# - the two things that a kept tensor keeps alive
# - three ways to keep less, and when each is right
# - why a small slice can cost as much as the whole tensor, and why `empty_cache()` cannot help
#
# **Needs** about 25 minutes to read, a minute to run, and 1.5 GB of memory. It uses a GPU if there is
# one. Without one, the same code fills host memory.

# %%
# This cell does nothing where labkit is installed.
try:
    import labkit.course
except ModuleNotFoundError:
    print("labkit is not installed. On Colab or Kaggle, run this line. It leaves their packages as they are.")
    print("    %pip install --no-deps WHERE msgspec nvidia-ml-py zstandard")
    print("For WHERE, write the path of labkit's wheel or folder, or git+ and its URL.")

# %%
import os

import pandas as pd
import torch
from torch import nn

import labkit
from labkit import course

# Make Linux's allocator give freed tensors back at once, so that the plots show only what is kept.
os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"

device = course.pick_device()
SCALE = course.fit_to_memory()[0] if device == "cpu" else 1  # 1, unless memory is short
STEPS = int(400 * SCALE)
LIMIT = 700e6 * SCALE + (course.baseline() if device == "cpu" else 0)  # Python and PyTorch need room too
budget = LIMIT if device == "cpu" else None  # on a GPU, PyTorch itself enforces the limit
print(f"Tensors go to: {device}")

# %% [markdown]
# ## The broken code
#
# An evaluation loop over 400 batches. `keep` decides what goes in the list; for now that is the model's output
# as it is.


# %%
def batches(count):
    for _ in range(count):
        yield torch.randn(1000, 32, device=device), torch.randint(250, (1000,), device=device)


def evaluate(keep=lambda logits, labels: logits, predictions=None):
    course.limit_device(device, LIMIT)  # act like a small GPU
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 500), nn.ReLU(), nn.Linear(500, 250)).to(device).eval()
    predictions = [] if predictions is None else predictions
    for inputs, labels in batches(STEPS):
        logits = model(inputs)
        predictions.append(keep(logits, labels))
    return len(predictions)


# %% [markdown]
# **Predict.** One batch of logits is 1000 × 250 floats, or 1 MB. All 400 come to 400 MB, and the limit leaves
# 700 MB for them. Will it fit?
#
# ## Run it
#
# On a GPU this ends in PyTorch's real out-of-memory error. On the CPU, labkit ends it at the budget.

# %%
broken = labkit.trial(evaluate, label="broken", max_memory=budget)

# %%
assert broken.outcome == ("over-budget" if device == "cpu" else "out-of-memory"), "it should not fit"
assert course.growth(broken) / broken.trace.steps > 2e6, "each 1 MB batch should cost over 2 MB"

# %% [markdown]
# Each batch costs about three times its size.
#
# Turn one knob: switch autograd off with `torch.no_grad()`.


# %%
@torch.no_grad()
def evaluate_no_grad(*args):
    return evaluate(*args)


knob = labkit.compare({"broken": broken, "no_grad()": evaluate_no_grad}, max_memory=budget)

# %%
no_grad = knob["no_grad()"]
assert no_grad.outcome == "finished", "without graphs it should fit"
assert course.growth(no_grad) > 300e6 * SCALE, "but the logits themselves should still pile up"

# %% [markdown]
# Now it fits, but the line still rises. Three times as much data would end the same way.
#
# ## What happened
#
# PyTorch frees a tensor when the last reference to it goes. A list is a reference. And a tensor holds two
# things, either of which can be far larger than it looks:

# %%
course.diagram("chain of references")

# %% [markdown]
# `no_grad()` removed the lower one, which is the subject of [lesson 03](03_graph_retained_features.ipynb). The
# upper one has a trap of its own: a slice is a *view*, a window onto the storage that it came from.

# %%
logits = torch.randn(1000, 250)
column = logits[:, 0]
candidates = {
    "logits": logits,
    "logits[:, 0]": column,
    "logits[:, 0].detach()": column.detach(),
    "logits[:, 0].cpu(), already on the CPU": column.cpu(),
    "logits[:, 0].clone()": column.clone(),
}
sizes = pd.DataFrame(
    [(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in candidates.values()],
    index=list(candidates),
    columns=["bytes that it shows", "bytes that it keeps alive"],
)
sizes.map("{:,}".format)

# %%
assert list(sizes["bytes that it keeps alive"]) == [1_000_000] * 4 + [4_000], "only clone() should let go"

# %% [markdown]
# ## The diagnosis
#
# Every run carries a report, which was told nothing about this lesson. It tells the two apart. In the first
# run, most of the memory was graphs:

# %%
broken.report

# %% [markdown]
# Under `no_grad()`, the same line still leaks, for the other reason:

# %%
no_grad.report

# %%
for run, cause in ((broken, "retained-graph"), (no_grad, "accumulated-tensors")):
    assert [(finding.cause, finding.holder) for finding in run.report.findings] == [(cause, "predictions")]

# %% [markdown]
# ## The fix
#
# Keep only what you need, and keep it where there is room. Under `no_grad()`, choose one of these:
#
# | you need | keep | the cost |
# | :-- | :-- | :-- |
# | a metric | one number, with `.item()` | The CPU waits for the GPU at each call. |
# | every output, and they fit in RAM | `logits.cpu()` | Host memory grows instead. |
# | every output, however many | a `labkit.TensorSpool`, which is a list on disk | Disk space, and time to write. |


# %%
def count_correct(logits, labels):
    return (logits.argmax(1) == labels).sum().item()


def evaluate_to_disk():
    with labkit.TensorSpool() as predictions:
        evaluate_no_grad(lambda logits, labels: logits, predictions)
        return sum(len(logits) for logits in predictions)  # reads them back, one at a time


fixes = labkit.compare(
    {
        "broken": broken,
        "cpu()": lambda: evaluate_no_grad(lambda logits, labels: logits.cpu()),
        "fixed: item()": lambda: evaluate_no_grad(count_correct),
        "fixed: TensorSpool": evaluate_to_disk,
    },
    max_memory=budget,
)

# %%
for label in ("fixed: item()", "fixed: TensorSpool"):
    assert course.growth(fixes[label]) < course.growth(no_grad) / 4, f"{label} should stay flat"
assert fixes["fixed: TensorSpool"].value == STEPS * 1000, "every prediction should come back from the disk"
assert fixes["cpu()"].trace.growth > 300e6 * SCALE, "cpu() should fill host memory"
assert (fixes["cpu()"].trace.device_growth or 0) < 100e6, "and leave a device alone"

# %% [markdown]
# `.item()` and the spool stay flat. `.cpu()` only moves the pile: it spares a GPU, and host memory grows
# instead. Without a GPU it does nothing at all.
#
# ## The slice that pins its storage
#
# Say that you need only the score of class 0. That is 4 KB a batch. (*Pinned* here means kept alive. It has
# nothing to do with `pin_memory`.)
#
# **Predict.** How much does `logits[:, 0]` save?

# %%
slices = labkit.compare(
    {
        "broken: logits[:, 0]": lambda: evaluate_no_grad(lambda logits, labels: logits[:, 0]),
        "fixed: with clone()": lambda: evaluate_no_grad(lambda logits, labels: logits[:, 0].clone()),
    },
    max_memory=budget,
)

# %%
view, copy = map(course.growth, slices.values())
assert view > 300e6 * SCALE, "the views should keep every batch of logits"
assert copy < view / 4, "the copies should not"
assert [finding.cause for finding in slices["broken: logits[:, 0]"].report.findings] == ["pinned-storage"]

# %% [markdown]
# Nothing, until you copy it. The usual case is a transformer's `hidden[:, 0]`, which keeps every token's state.
#
# On the CPU, such a fix can seem to fail. Small tensors that you keep land in the gaps that large ones leave,
# and the C allocator can then neither reuse those gaps nor give them back. That is *fragmentation*. The
# `MALLOC_MMAP_THRESHOLD_` line at the top prevents it: restart the kernel and leave it out, to see for yourself.
#
# ## Fixes that do not work
#
# Two pieces of advice turn up in every discussion of this error.
#
# - **`del` and `torch.cuda.empty_cache()`.** `del` removes one name, and the list still refers to the tensor.
#   `empty_cache()` gives back only the blocks that PyTorch has *reserved* but no tensor uses.
# - **`torch.backends.cudnn.benchmark = True`** picks the fastest algorithm for each convolution. It frees
#   nothing.


# %%
def delete_and_empty_cache(logits, labels):
    kept = logits
    del logits
    torch.get_device_module("cuda" if device == "cpu" else device).empty_cache()  # torch.cuda.empty_cache()
    return kept


def evaluate_with_benchmark():
    torch.backends.cudnn.benchmark = True
    evaluate()


failures = labkit.compare(
    {
        "broken: empty_cache()": lambda: evaluate(delete_and_empty_cache),
        "broken: cudnn.benchmark": evaluate_with_benchmark,
        "fixed: item()": fixes["fixed: item()"],
    },
    max_memory=budget,
)

# %%
for label in ("broken: empty_cache()", "broken: cudnn.benchmark"):
    assert failures[label].outcome == broken.outcome, f"{label} should fail as before"

# %% [markdown]
# Both fail as before. Without a GPU that proves little, since neither call has anything to act on. On a GPU the
# plot also shows *allocated* and *reserved* memory: `empty_cache()` can close the gap between the two, but
# cannot lower the allocated line.
#
# ## Your turn
#
# This loop collects one number a sample: the probability of its likeliest class. It leaks in two ways. Stop both.
#
# The check runs your version on fresh data, and draws it against a known solution. Any fix passes that leaves the
# results as they are.


# %% tags=["exercise"]
def confidences(model, batches):
    kept = []
    for inputs in batches:
        ranked = model(inputs).softmax(1).sort(descending=True).values
        kept.append(ranked[:, 0])
    return torch.cat(kept)


course.check("confidence", confidences)

# %% [markdown]
# <details><summary>Hint</summary>
#
# Does `ranked[:, 0]` have a `grad_fn`? And how large is its storage?
#
# </details>
#
# <details><summary>Solution</summary>
#
# ```python
# kept.append(ranked[:, 0].detach().clone())
# ```
#
# Better still, put the loop under `torch.no_grad()`, and take `.amax(1)` in place of sorting.
#
# </details>
#
# ### Spot it
#
# The same bug, in other clothes. Where is it?
#
# ```python
# @functools.cache
# def embed(image):
#     with torch.no_grad():
#         return encoder(image)
# ```
#
# <details><summary>Hint</summary>
#
# When are two tensors the same key?
#
# </details>
#
# <details><summary>Solution</summary>
#
# A tensor is hashed by its identity, so the cache never hits, and keeps every image and every result. Key it by the
# image's index, and give it a bound.
#
# </details>
#
# ## Explore
#
# The story at the top says that a smaller batch does not help. Is that so?
#
# Earlier runs stay as faint lines, and no setting can pass the budget.


# %%
def evaluate_with(batch_size=1000, samples=200_000, autograd="on"):
    course.limit_device(device, LIMIT)
    model = nn.Sequential(nn.Linear(32, 500), nn.ReLU(), nn.Linear(500, 250)).to(device)
    with torch.set_grad_enabled(autograd == "on"):
        return len([model(torch.randn(batch_size, 32, device=device)) for _ in range(samples // batch_size)])


labkit.explore(
    evaluate_with,
    batch_size=[100, 250, 1000, 4000],
    samples=[100_000, 200_000, 400_000, 800_000],
    autograd=["on", "off"],
    view="time",
    max_memory=budget,
)

# %% [markdown]
# ## Remember
#
# 1. Memory that rises with every batch is being kept by something. Find the list.
# 2. Evaluate under `torch.no_grad()`, and keep numbers, not tensors. If you need them all, move or spool them.
# 3. A slice keeps its whole storage. `.clone()` the small part that you want.
