"""What another thread drops is gone at once: a file's lock, a view of a mapping, the end of a pipe."""

import fcntl
import mmap
import os
import threading
import time

from scaffold import job, work


def once(errors):
    file = open("lock", "w")  # noqa: SIM115 - dropping it is what frees the lock
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        errors.add("the lock is still taken")
    mapped = mmap.mmap(-1, 4096)
    view = memoryview(mapped)
    reader, writer = os.pipe2(os.O_NONBLOCK)
    time.sleep(0.002)  # so that most looks find the thread here
    del view
    try:
        mapped.close()
    except BufferError:
        errors.add("the view is still alive")
    os.close(writer)
    try:
        os.read(reader, 1)
    except BlockingIOError:
        errors.add("the pipe is still open")
    os.close(reader)


def main():
    errors, stop = set(), threading.Event()
    table = {number: [str(number)] for number in range(20_000)}  # makes a look last

    def repeat():
        while not stop.is_set():
            once(errors)
            table[-1] = table.pop(-1, [])

    thread = threading.Thread(target=repeat)
    thread.start()
    kept = []
    for _ in range(110):
        kept.append(work())
    stop.set()
    thread.join()
    print(sorted(errors))


if __name__ == "__main__":
    with job():
        main()
