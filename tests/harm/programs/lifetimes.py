"""Objects die when they would, once, and on the thread that dropped them. None of their code is run."""

import gc
import os
import tempfile
import threading
import weakref

from scaffold import job, work


def log_event(event):
    """In a file, where even a copy of the process would leave its mark."""
    with open("events", "a") as file:
        print(event, threading.current_thread().name, file=file)


class LogsWhenFreed:
    def __init__(self, name):
        self.name, self.weight = name, bytearray(100_000)

    def __del__(self):
        log_event(f"freed {self.name}")


def logging_calls(base, *names):
    """A subclass that logs each call of these methods."""

    def method(name):
        def call(*arguments):
            log_event(f"{base.__name__}.{name}")
            return getattr(base, name)(*arguments)

        return call

    return type(f"Recording_{base.__name__}", (base,), {name: method(name) for name in names})


def main():
    gc.collect()
    gc.disable()
    common = ("__getattribute__", "__sizeof__", "__repr__", "__eq__")
    logging_objects = [
        logging_calls(object, *common)(),
        logging_calls(list, *common, "__len__", "__iter__", "__getitem__")([bytes(2_000_000)]),
        logging_calls(dict, *common, "__len__", "__iter__", "items", "values")(key=bytes(2_000_000)),
        (log_event("generator advanced") for _ in range(3)),
    ]
    garbage = LogsWhenFreed("garbage")
    garbage.itself, garbage.folder = garbage, tempfile.TemporaryDirectory(dir=".")
    folder, uncollected = garbage.folder.name, weakref.ref(garbage)
    del garbage
    print("this waits in the buffer")
    kept, late = [], 0
    with open("buffered", "w") as buffered:
        for step in range(110):
            buffered.write(f"{step}\n")
            short_lived = LogsWhenFreed(step)
            weakref.finalize(short_lived, log_event, f"finalized {step}")
            reference = weakref.ref(short_lived)
            kept.append(work())
            del short_lived
            late += reference() is not None
    print("freed late:", late, "collector on:", gc.isenabled(), "frozen:", gc.get_freeze_count())
    print("garbage untouched:", uncollected() is not None, os.path.isdir(folder), len(logging_objects))
    uncollected().folder.cleanup()
    gc.collect()


if __name__ == "__main__":
    with job():
        main()
