"""Code that depends on exact reference counts, in the very function that leaks."""

import sys

import numpy as np
from scaffold import job, work


def step(kept):
    array, buffer = np.zeros(1000), bytearray(1000)
    view = memoryview(buffer)
    kept.append(work())
    array.resize(2000)  # refuses if anything else refers to the array
    del view
    buffer.extend(b"longer")  # refuses while a view is alive
    return sys.getrefcount(array), sys.getrefcount(buffer), sys.getrefcount(kept), sys.getrefcount(kept[0])


def main():
    kept = []
    print(sorted({step(kept) for _ in range(110)}))


if __name__ == "__main__":
    with job():
        main()
