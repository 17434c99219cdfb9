"""A debugger, a coverage tool or a profiler stays in place, and sees the job's code and nothing else."""

import collections
import os
import sys

from scaffold import job


def step(kept):
    sum(range(500_000))  # in C, so that there are few events
    kept.append(b"x" * 500_000)


def main():
    kept, events = [], collections.Counter()

    def tracer(frame, event, _):
        events[os.path.basename(frame.f_code.co_filename), frame.f_lineno, event] += 1
        return tracer

    for install, installed in ((sys.settrace, sys.gettrace), (sys.setprofile, sys.getprofile)):
        found = set()
        for _ in range(30):
            step(kept)
            found.add(installed() is None)
        install(tracer)
        for _ in range(50):
            step(kept)
            found.add(installed() is tracer)
        install(None)
        print(found, sorted(events.items()))
        events.clear()


if __name__ == "__main__":
    with job():
        main()
