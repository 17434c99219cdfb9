"""Settings that the whole interpreter shares are the job's alone."""

import logging
import random
import sys
import threading
import tracemalloc
import warnings

from scaffold import job, work


def depth():
    try:
        return 1 + depth()
    except RecursionError:
        return 0


def main():
    print(sys.argv, sys.path, sys.flags, __spec__, sorted(globals()))
    random.seed(0)
    logging.basicConfig(level=logging.DEBUG)  # does nothing if there is a handler already
    filters, kept, seen = list(warnings.filters), [], set()
    for _ in range(120):
        kept.append(work())
        warnings.warn("shown once, unless the filters are touched", stacklevel=1)
        seen.add((depth(), sys.getswitchinterval(), tracemalloc.is_tracing(), threading.stack_size()))
    logging.debug("the only line in the log")
    print(sorted(seen), random.random(), warnings.filters == filters)
    print([thread.name for thread in threading.enumerate()])  # jobs join all of these


if __name__ == "__main__":
    with job():
        main()
