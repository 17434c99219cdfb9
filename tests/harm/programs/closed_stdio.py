"""Started with standard input and error closed. They stay closed, and native code still writes to them."""

import ctypes
import os
import sys

from scaffold import job, work


def main():
    kept, written, write = [], set(), ctypes.CDLL(None).write
    for _ in range(110):
        kept.append(work())
        written.add(write(2, b"native warning\n", 15))
    print(sys.stdin, sys.stderr, written, [os.open(os.devnull, os.O_RDWR) for _ in range(2)])


if __name__ == "__main__":
    with job():
        main()
