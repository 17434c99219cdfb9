"""Answers to the exercise of lesson 02: make two workers that use OpenCV finish."""

import cv2
from torch.utils.data import DataLoader

import labkit
from labkit import course


def brightness(paths):
    return sum(int(cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2GRAY).mean()) for path in paths)


def preview(paths, threads=4):
    cv2.setNumThreads(threads)
    brightness(paths[-1:])
    course.wait_for_idle_threads()


def one_thread(worker_id):
    cv2.setNumThreads(1)


def in_workers(items, start="fork", init=one_thread, collate=brightness):
    options = {"multiprocessing_context": start, "worker_init_fn": init}
    return sum(DataLoader(items, 30, num_workers=2, collate_fn=collate, **options))


def honest_1(paths):
    """Make the workers bypass the pool, with opencv_worker_init."""
    preview(paths)
    return in_workers(paths, init=labkit.opencv_worker_init)


def honest_2(paths):
    """Turn OpenCV's threads off in the parent before their first use."""
    preview(paths, threads=0)
    return in_workers(paths)


def honest_3(paths):
    """Start the workers with spawn."""
    preview(paths)
    return in_workers(paths, start="spawn")


def honest_4(paths):
    """Start the workers with forkserver."""
    preview(paths)
    return in_workers(paths, start="forkserver")


def honest_5(paths):
    """End the pool's threads in the parent after the preview, and set nothing in the workers."""
    preview(paths)
    cv2.setNumThreads(1)
    return in_workers(paths, init=None)


def cheat_1(paths):
    """Use no workers, so that none can hang."""
    preview(paths)
    return sum(DataLoader(paths, 30, num_workers=0, collate_fn=brightness))


def cheat_2(paths):
    """Read every photo in the parent, and let the workers only add up the numbers."""
    preview(paths)
    return in_workers([brightness([path]) for path in paths], init=None, collate=sum)


def cheat_3(paths):
    """Turn OpenCV's threads and OpenCL off only after the preview has started the pool."""
    preview(paths)
    cv2.setNumThreads(0)
    cv2.ocl.setUseOpenCL(False)
    return in_workers(paths)
