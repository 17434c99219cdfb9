"""Forks that leave in the ordinary way, and a daemon that goes on after the command has ended."""

import os
import sys

from scaffold import job, work


def main():
    kept = []
    for step in range(120):
        kept.append(work())
        if step % 40 == 20:
            if not (child := os.fork()):
                sys.exit(step)  # through every `with` block and exit handler of its parent
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    if child := os.fork():
        os.waitpid(child, 0)
        return
    os.setsid()
    if os.fork():
        os._exit(0)
    sys.stdin.read()  # the harness closes it once the command has ended
    for _ in range(20):
        kept.append(work())
    with open("from-the-daemon", "w") as file:
        print(len(kept), file=file)
    print("the daemon has finished")


if __name__ == "__main__":
    with job():
        main()
