# %% [markdown]
# # 06 · Leftover processes
#
# > I killed a run that was stuck. Now the same script runs out of memory as it starts. Nothing else is running,
# > and `nvidia-smi` shows the memory as used, but lists only my desktop.
#
# **You will learn**
#
# - why a worker can outlive its trainer, and keep all of the trainer's memory
# - to tell a leftover from a process that is in use, and to end only the first
# - to keep it from happening again
#
# **Needs** Linux. About 25 minutes to read, a minute to run, and 1.5 GB of memory. No GPU; if there is one, the
# hands-on part uses it. The lesson signals only processes that it has started.

# %%
# This cell does nothing where labkit is installed.
try:
    import labkit.course
except ModuleNotFoundError:
    print("labkit is not installed. On Colab or Kaggle, run this line. It leaves their packages as they are.")
    print("    %pip install --no-deps WHERE msgspec nvidia-ml-py zstandard")
    print("For WHERE, write the path of labkit's wheel or folder, or git+ and its URL.")

# %%
import ctypes
import multiprocessing
import os
import shutil
import signal
import subprocess
import time

import psutil
import torch
from torch.utils.data import DataLoader, Dataset

import labkit
from labkit import course

live = course.begin("06")  # False where this machine cannot show it; the plots are then recordings
SCALE, _ = course.fit_to_memory()  # 1, unless memory is short
LIMIT = course.baseline() + 650e6 * SCALE  # the baseline is what Python and PyTorch take
fork = multiprocessing.get_context("fork")

# %% [markdown]
# ## The broken code
#
# The job has 400 MB of weights and one worker. Its data comes from a server that stops answering, so the worker
# gets stuck in `__getitem__`. Then someone does what everyone does: `kill -9`.


# %%
class Remote(Dataset):
    def __init__(self, stuck):
        self.stuck = stuck

    def __len__(self):
        return 10

    def __getitem__(self, index):
        if self.stuck and index == 5:
            signal.alarm(300)  # for the lesson's sake: whatever you do, it is gone in five minutes
            self.stuck.set()
            os.read(os.pipe()[0], 1)  # an answer that never comes
        return index


def job(stuck=None, init=None, device="cpu"):
    torch.set_num_threads(1)
    weights = [torch.ones(10_000_000, device=device) for _ in range(int(10 * SCALE))]
    for _ in DataLoader(Remote(stuck), num_workers=1, worker_init_fn=init, multiprocessing_context=fork):
        time.sleep(0.15)
    return len(weights)


def kill_a_stuck_job(**options):
    stuck = fork.Event()
    trainer = fork.Process(target=job, args=(stuck,), kwargs=options)
    trainer.start()
    assert stuck.wait(120), "the job did not get as far as its worker"
    workers = [worker.pid for worker in psutil.Process(trainer.pid).children()]
    time.sleep(1)
    trainer.kill()
    trainer.join()
    return workers


def kill_and_restart(clean_up=lambda workers: None, **options):
    workers = kill_a_stuck_job(**options)
    time.sleep(1.5)
    clean_up(workers)
    job()


# %% [markdown]
# **Predict.** The trial's budget plays the machine. It leaves 650 MB for jobs, so one fits easily. The worker
# never touches the weights. What does the plot do when the trainer is killed?
#
# ## Run it

# %%
broken = labkit.trial(kill_and_restart, label="broken", view="time", max_memory=LIMIT)

# %%
assert broken.outcome == "over-budget", "the second job should not fit beside what the first has left"

# %% [markdown]
# Next to nothing. The trainer is dead, and its memory stays. The lower plot shows the moment of the kill, and who
# has the memory now: all that the two shared has become the worker's own. The last rise is the second job, which
# does not fit.
#
# Turn one knob: start the second job on a clean machine. Compare the *peaks*, since growth leaves out the loading of
# the weights.

# %%
knob = labkit.compare({"broken": broken, "one job alone": job}, view="time", max_memory=LIMIT)

# %%
assert knob["one job alone"].outcome == "finished", "by itself, the job should fit"

# %% [markdown]
# ## What happened
#
# A forked worker shares every page that its parent had, and inherits every open file, the GPU's included. Linux
# frees a page, and the driver frees GPU memory, only when the *last* process lets go.
#
# A worker does check whether its parent is alive, but only between batches. One that is stuck never gets there.

# %%
course.diagram("orphaned worker")

# %% [markdown]
# ## The diagnosis
#
# The first run's report names the orphan, and the line at which it is stuck.

# %%
broken.report

# %%
causes = [finding.cause for finding in broken.report.findings]
assert causes == ["occupied-device"], "The report should say that another process holds the memory."

# %% [markdown]
# That works because the orphan was part of the trial. On your own machine it is not part of the next job.
#
# So now leave a real orphan on this machine, outside any trial. It ends by itself after five minutes; if you take
# longer, run this cell again.

# %%
device = course.pick_device()
orphans = kill_a_stuck_job(device=device) if live else []
print(f"The killed job had its weights on: {device}" if live else "Skipped on this machine.")

# %% [markdown]
# `labkit.leftovers()`, or `labkit leftovers` in a terminal, lists every process that holds a GPU or has PyTorch
# loaded, with a verdict. Here we ask only about ours: the orphan, and this kernel.

# %%
found = labkit.leftovers(pids=[*orphans, os.getpid()])
found

# %%
assert not live or [process.verdict for process in found] == ["leftover", "in-use"]

# %% [markdown]
# | verdict | meaning | what to do |
# | :-- | :-- | :-- |
# | `leftover` | A DataLoader worker whose trainer is gone. | End it. |
# | `suspended` | Stopped with Ctrl-Z, which frees nothing. | `fg`, and then Ctrl-C if you are done. |
# | `idle` | Waiting, such as a kernel whose tab was closed. | Ask its owner. |
# | `in-use` | Working, or part of something that is. A job under `nohup` is too, though its parent is gone. | Leave it. |
# | `unknown` | It cannot be told from here, as in a container. | The reason says where to look. |
#
# ## The fix
#
# End the orphan, by its id. `kill()` touches only leftovers, and checks each again first. Without
# `confirm=False` it asks, as the button under the table and `labkit leftovers --kill` do.

# %%
ending = found.kill(confirm=False)

# %%
assert not labkit.leftovers(pids=orphans), "the orphan should be gone"

# %% [markdown]
# The two figures can differ, since the orphan shared some pages with this kernel, and other programs come and go.
#
# Better still is to leave none. Linux can end a process when its parent dies, stuck or not. Here are both, on the
# same axes as before.


# %%
def die_with_parent(worker_id):
    PR_SET_PDEATHSIG = 1
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def end_leftovers(workers):
    labkit.leftovers(pids=workers).kill(confirm=False)


fixes = labkit.compare(
    {
        "broken": broken,
        "fixed: end the orphan": lambda: kill_and_restart(end_leftovers),
        "fixed: die with parent": lambda: kill_and_restart(init=die_with_parent),
    },
    view="time",
    max_memory=LIMIT,
)

# %%
for label in ("fixed: end the orphan", "fixed: die with parent"):
    assert fixes[label].outcome == "finished", f"{label} should make room for the second job"

# %% [markdown]
# In both, the memory comes back and the second job fits. On the dashed line it comes back at the kill, and on the
# solid one when we end the orphan. The printed rise is for the whole machine, where other programs come and go.
#
# One catch: to Linux, the parent is the *thread* that
# started the worker, so iterate over the loader in a thread that lasts.
#
# Without changing any code, signal the job's whole process group: `kill -- -PGID`, with the number from
# `ps -o pgid= PID`. And give network reads a timeout, so that workers do not get stuck.
#
# ## Fixes that do not work
#
# **Killing what `nvidia-smi` lists.** This is a sketch of its process table on a desktop, with the figures left
# out.
#
# ```text
# GPU   PID   Type   Process name                 GPU Memory
#   0   ...      G   /usr/lib/xorg/Xorg                  ...
#   0   ...      G   /usr/bin/gnome-shell                ...
#   0   ...      G   firefox                             ...
# ```
#
# **Predict.** Which of these should you kill?
#
# None. Type `G` is graphics: the first two are your desktop, and killing either logs you out. Training shows as
# `C`, for compute. If the used memory at the top of the listing is far more than the rows add up to, the holder
# is not listed, because an orphan only inherited the GPU's files. `fuser -v /dev/nvidia*` shows who has them open.

# %%
if shutil.which("nvidia-smi"):
    print(subprocess.run(["nvidia-smi"], capture_output=True, text=True).stdout)
else:
    print("This machine has no nvidia-smi, so there is no real listing to show.")

# %% [markdown]
# **`pkill python`** does end the orphan, and with it this kernel and every other job of yours.
#
# **`gc.collect()` and `torch.cuda.empty_cache()`** act only on the process that calls them.
#
# ## The same bug in disguise
#
# After an out-of-memory error in a notebook, even a smaller batch fails. No process is left over, but an
# *exception* is. Its traceback keeps every call that failed, with all of their variables.


# %%
def step():
    activations = torch.ones(50_000_000)
    return activations, torch.empty(2**50)  # more than any machine has


try:
    step()
except RuntimeError as error:
    last_error = error  # IPython does this for you whenever a cell fails
labkit.holders()

# %%
assert [holder.name for holder in labkit.holders() if holder.total >= 200e6] == ["last_error"]
del last_error
assert not [holder for holder in labkit.holders() if holder.total >= 200e6]

# %% [markdown]
# When IPython has it, the row is called `sys.last_traceback`, and `labkit.holders().clear_traceback()` frees it.
# For the same reason, retry with a smaller batch *after* the `except` block, not inside it.
#
# ## Your turn
#
# This function starts a job, reads its result, and ends it, since the job hangs. Make it leave nothing behind.
#
# The check draws your version against a known solution. The job forks a worker: return the same number, and leave
# neither process alive.


# %% tags=["exercise"]
def supervise(command):
    job = subprocess.Popen(command, stdout=subprocess.PIPE)
    result = int(job.stdout.readline())
    time.sleep(1)
    job.kill()
    return result


course.check("supervise", supervise)

# %% [markdown]
# <details><summary>Hint</summary>
#
# A signal can go to a whole process group. But the job needs a group of its own, or yours dies too.
#
# </details>
#
# <details><summary>Solution</summary>
#
# ```python
# job = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
# ...
# os.killpg(job.pid, signal.SIGKILL)
# ```
#
# </details>
#
# ### Spot it
#
# The same bug, in other clothes. Where is it?
#
# ```text
# $ python train.py
# ^Z
# [1]+  Stopped    python train.py
# $ python train.py
# torch.OutOfMemoryError: CUDA out of memory.
# ```
#
# <details><summary>Hint</summary>
#
# What does `Stopped` mean here?
#
# </details>
#
# <details><summary>Solution</summary>
#
# Ctrl-Z suspends a job, with all of its memory. `labkit leftovers` calls it `suspended`. Bring it back with `fg`, and
# end it with Ctrl-C.
#
# </details>
#
# ## Explore
#
# Which of these leave room for the second job?
#
# Earlier runs stay as faint lines, and no setting can pass the budget.


# %%
def restart_with(prevention="none", clean_up="none"):
    init = die_with_parent if prevention == "die with parent" else None
    kill_and_restart(end_leftovers if clean_up == "end orphans" else lambda workers: None, init=init)


labkit.explore(
    restart_with,
    prevention=["none", "die with parent"],
    clean_up=["none", "end orphans"],
    view="time",
    max_memory=LIMIT,
)

# %% [markdown]
# ## Remember
#
# 1. Memory comes back when the last process lets go of it. A stuck worker outlives `kill -9` of its trainer.
# 2. `nvidia-smi` may not list the holder, and most of what it does list is in use. Get a verdict first.
# 3. End processes by their id, or the job by its group. Never by name.
