"""The lessons' diagrams. They show mechanisms, and hold no measured figure."""

from collections.abc import Callable

from labkit.course.sketch import Sketch
from labkit.model.anatomy import Use
from labkit.model.errors import LabkitError
from labkit.views.anatomy_plot import USE_COLOURS
from labkit.views.style import BROKEN, FAINT, FIXED, INK, MUTED


def diagram(name: str) -> Sketch:
    """The diagram called `name`. Leave it as a cell's last expression to see it."""
    if name not in _DIAGRAMS:
        raise LabkitError(f"There is no diagram {name!r}. Choose from: {', '.join(_DIAGRAMS)}.")
    return _DIAGRAMS[name]()


def _shared_pages() -> Sketch:
    sketch = Sketch("how RSS, PSS and USS count the pages that a worker shares", 33)
    sketch.write((36, 30), "shared by 3 processes", bold=True)
    sketch.write((69.5, 30), "its own", bold=True)
    rows = (("RSS", 1.0, "6 + 2 = 8 pages"), ("PSS", 1 / 3, "6 ÷ 3 + 2 = 4 pages"), ("USS", 0.0, "2 pages"))
    for row, (name, share, total) in enumerate(rows):
        y = 20 - 9 * row
        sketch.write((3, y + 3.5), name, bold=True, size=16, ha="left")
        for page in range(6):
            sketch.box((12 + 8 * page, y), (7, 7), FAINT)
            if share:
                sketch.box((12 + 8 * page, y), (7, 7 * share), MUTED)
        for page in range(2):
            sketch.box((62 + 8 * page, y), (7, 7), INK)
        sketch.write((79.5, y + 3.5), total, ha="left")
    return sketch


def _copy_on_write() -> Sketch:
    sketch = Sketch("a worker copies each page of a list that it reads, and none of a buffer", 47)
    read_pages = (0, 2, 3)
    sketch.write(
        (2, 44), "A list: every path is an object, with a reference count", BROKEN, bold=True, ha="left"
    )
    for y, owner in ((35, "parent"), (24, "worker"), (8.5, "parent"), (2, "worker")):
        sketch.write((2, y + 2.7), owner, MUTED, ha="left")
    for page in range(4):
        x = 11 + 16 * page
        sketch.tile((x, 35), (15, 5.5), f"{'abcd'[page]}.jpg, count 1", FAINT, INK)
        if page in read_pages:
            sketch.tile((x, 24), (15, 5.5), f"{'abcd'[page]}.jpg, count 2", BROKEN)
            sketch.arrow((x + 7.5, 34.6), (x + 7.5, 30), BROKEN)
            sketch.write((x + 8.5, 32.4), "copy", BROKEN, ha="left")
        else:
            sketch.box((x, 24), (15, 5.5), "white", MUTED, "--")
            sketch.write((x + 7.5, 26.75), "not read yet", MUTED)
    sketch.write((76, 32), "Reading a path writes\nits count. So Linux\ncopies the whole page.", ha="left")
    sketch.write((2, 17.5), "One buffer: the paths are plain bytes", FIXED, bold=True, ha="left")
    for page in range(4):
        x = 11 + 16 * page
        sketch.tile((x, 8.5), (15, 5.5), f"{'abcd'[page]}.jpg", FAINT, INK)
        sketch.box((x, 2), (15, 5.5), "white", FIXED, "--")
        sketch.write((x + 7.5, 4.75), "still shared", FIXED)
    sketch.write((76, 8), "Reading writes nothing,\nso nothing is copied.", ha="left")
    return sketch


def _forked_pool() -> Sketch:
    sketch = Sketch("a forked worker has the list of OpenCV's threads, but not the threads", 47)
    for left, title, has_helpers in ((1, "Parent, after the preview", True), (59, "Forked worker", False)):
        sketch.write((left + 20, 44.3), title, bold=True, size=15)
        sketch.box((left, 9), (40, 32.5), "white", MUTED)
        sketch.write((left + 20, 39.2), "memory", MUTED)
        sketch.tile(
            (left + 2, 29), (36, 8), "OpenCV's list of its threads:\n“3 helpers, all asleep”", FAINT, INK
        )
        sketch.write((left + 20, 22.4), "threads", MUTED)
        sketch.tile((left + 2, 12), (8.1, 8), "main", INK)
        for helper in (1, 2, 3):
            x = left + 2 + 9.3 * helper
            if has_helpers:
                sketch.tile((x, 12), (8.1, 8), "helper", MUTED)
            else:
                sketch.box((x, 12), (8.1, 8), "white", BROKEN, "--")
                sketch.write((x + 4.05, 16), "gone", BROKEN)
    for y, text in ((33, "fork copies\nall memory"), (16, "but only the\ncalling thread")):
        sketch.arrow((42, y), (58, y))
        sketch.write((50, y + 3.6), text)
    sketch.write((21, 4), "To shrink the pool, OpenCV wakes a\nhelper and waits for it to end.")
    sketch.write((79, 4), "Here no helper can wake,\nso the wait never ends.", BROKEN, bold=True)
    return sketch


def _chain_of_references() -> Sketch:
    sketch = Sketch("a kept tensor keeps its whole storage and its graph", 33)
    sketch.tile((2, 13), (17, 8), "predictions\n(a list)", FAINT, INK)
    sketch.tile((26, 13), (14, 8), "a tensor", INK)
    sketch.arrow((19.3, 17), (25.7, 17))
    for y, held, cut in (
        (22, "its whole storage,\neven if it is a small slice", ".item() or .clone()\nof what you need"),
        (4, "its graph, with every\nsaved activation", "torch.no_grad()\nor .detach()"),
    ):
        sketch.arrow((40.3, 17), (47.7, y + 4), BROKEN)
        sketch.tile((48, y), (27, 8), held, BROKEN)
        sketch.write((77.5, y + 4), cut, FIXED, ha="left")
    sketch.write((61.5, 17), "what it keeps alive", BROKEN, bold=True)
    sketch.write((77.5, 17), "what frees it", FIXED, bold=True, ha="left")
    return sketch


def _mapped_file() -> Sketch:
    sketch = Sketch("workers read a mapped file through one file cache, which the system can drop", 35)
    for worker in range(2):
        sketch.tile((24 + 28 * worker, 27), (17, 6), f"worker {worker}", INK)
    for y, name in ((16.5, "file cache,\nin RAM"), (5, "the store,\non disk")):
        sketch.write((2, y), name, MUTED, ha="left")
    for page in range(8):
        x = 16 + 7.8 * page
        sketch.box((x, 2), (7, 6), FAINT)
        if page in (1, 3, 4, 6):
            sketch.box((x, 13.5), (7, 6), FIXED)
            sketch.arrow((x + 3.5, 8.3), (x + 3.5, 13.2), MUTED)
        else:
            sketch.box((x, 13.5), (7, 6), "white", MUTED, "--")
    for start, end in ((27.3, 30), (42.9, 36), (42.9, 55), (50.7, 59), (66.3, 65)):
        sketch.arrow((start, 19.8), (end, 26.7), FIXED)
    sketch.write((80, 30), "Each counts what it\nhas read in its RSS.", ha="left")
    sketch.write((80, 16.5), "One copy for all.\nLinux drops it when\nit needs the room.", FIXED, ha="left")
    sketch.write((80, 5), "Any size.", ha="left")
    return sketch


def _orphaned_worker() -> Sketch:
    sketch = Sketch("a stuck worker keeps the memory of its killed trainer", 34)
    for left, title, is_alive in ((2, "While the job runs", True), (54, "After kill -9", False)):
        sketch.write((left + 22, 31), title, bold=True, size=15)
        if is_alive:
            sketch.tile((left, 20), (20, 7), "trainer", INK)
            sketch.arrow((left + 10, 19.7), (left + 10, 12.3))
        else:
            sketch.box((left, 20), (20, 7), "white", MUTED, "--")
            sketch.write((left + 10, 23.5), "gone", MUTED)
        colour = INK if is_alive else BROKEN
        sketch.tile((left + 24, 20), (20, 7), "stuck worker", colour)
        sketch.arrow((left + 34, 19.7), (left + 34, 12.3), colour)
        sketch.tile((left, 2), (44, 10), "the trainer's pages,\nand its open /dev/nvidia* files", FAINT, INK)
    sketch.write((35, 16), "inherited", MUTED, ha="right")
    sketch.write((87, 16), "still held", BROKEN, bold=True, ha="right")
    return sketch


def _two_steps() -> Sketch:
    sketch = Sketch("the optimizer's state first meets the activations in the second step", 38)
    for number, left in enumerate((19, 59.5), 1):
        sketch.write((left + 19.5, 35.3), f"step {number}", bold=True, size=15)
        for index, phase in enumerate(("forward", "backward", "optimizer")):
            sketch.write((left + 6.5 + 13 * index, 31), phase, MUTED)
    lifetimes: dict[Use, list[tuple[float, float]]] = {
        "parameters": [(19, 98.5)],
        "optimizer state": [(45, 98.5)],
        "gradients": [(32, 58), (72.5, 98.5)],
        "activations": [(19, 45), (59.5, 85.5)],
    }
    for row, (use, spans) in enumerate(lifetimes.items()):
        y = 6.5 + 5.7 * row
        sketch.write((1.5, y + 2.2), use, ha="left")
        for start, end in spans:
            sketch.box((start, y), (end - start, 4.4), USE_COLOURS[use])
    sketch.box((58.8, 5.3), (27.4, 23.7), "none", BROKEN, "--")
    sketch.write((72.5, 2.6), "state and activations together, for the first time", BROKEN, bold=True)
    return sketch


def _padded_batch() -> Sketch:
    sketch = Sketch("one long document makes every row of its batch as long as itself", 31)
    batches = ((2, "The usual batch", (9, 12, 7, 11)), (24, "A batch with one long document", (9, 74, 7, 11)))
    for left, title, lengths in batches:
        sketch.write((left, 28), title, bold=True, ha="left")
        for row, length in enumerate(lengths):
            sketch.box((left, 21 - 4.5 * row), (max(lengths), 3.6), BROKEN)
            sketch.box((left, 21 - 4.5 * row), (length, 3.6), INK)
    sketch.write((61, 18.3), "the long document", "white")
    sketch.write((61, 13.8), "padding", "white", bold=True)
    sketch.write(
        (2, 3), "A batch is a rectangle. Each place in it takes the same memory, padding or not.", ha="left"
    )
    return sketch


def _lost_error() -> Sketch:
    sketch = Sketch("a thread's error reaches the main thread only if it is sent through the queue", 43)
    rows = ((25, "The error stays in its thread", BROKEN), (3, "The error goes through the queue", FIXED))
    for y, title, colour in rows:
        sketch.write((2, y + 14.5), title, colour, bold=True, ha="left")
        sketch.box((35, y), (30, 8), "white", MUTED)
        for x, name in ((14, "producer thread"), (50, "queue"), (86, "main thread")):
            sketch.write((x, y + 10), name, MUTED)
    sketch.box((2, 25), (24, 8), "white", BROKEN, "--")
    sketch.write((14, 29), "died of an error", BROKEN)
    sketch.write((50, 29), "stays empty", MUTED)
    sketch.tile((74, 25), (24, 8), "waits in get()", BROKEN)
    sketch.arrow((73.6, 29), (65.4, 29), BROKEN)
    sketch.write((69.5, 31.3), "waits", BROKEN)
    sketch.tile((2, 3), (24, 8), "catches the error", INK)
    for place, item in enumerate(("error", "batch", "batch")):
        look = (FIXED, "white") if item == "error" else (FAINT, INK)
        sketch.tile((36.2 + 9.5 * place, 4.2), (8.6, 5.6), item, *look)
    sketch.tile((74, 3), (24, 8), "raises the error", FIXED)
    for left, call in ((26, "put()"), (65, "get()")):
        sketch.arrow((left + 0.4, 7), (left + 8.6, 7), FIXED)
        sketch.write((left + 4.5, 9.3), call, FIXED)
    return sketch


_DIAGRAMS: dict[str, Callable[[], Sketch]] = {
    "shared pages": _shared_pages,
    "copy-on-write": _copy_on_write,
    "forked pool": _forked_pool,
    "chain of references": _chain_of_references,
    "mapped file": _mapped_file,
    "orphaned worker": _orphaned_worker,
    "two steps": _two_steps,
    "padded batch": _padded_batch,
    "lost error": _lost_error,
}
