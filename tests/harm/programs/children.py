"""The job has only the children that it made, and hears of no other fork."""

import contextlib
import os
import signal
import subprocess

from scaffold import job, work


def log_event(event):
    with open("events", "a") as file:
        print(event, file=file)


def main():
    os.register_at_fork(before=lambda: log_event("fork"), after_in_child=lambda: log_event("child"))
    signals, kept, unexpected_children = [], [], 0
    signal.signal(signal.SIGCHLD, lambda *_: signals.append(None))
    for _ in range(75):
        kept.append(work())
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)
            unexpected_children += 1
    print("SIGCHLD:", len(signals), "other children:", unexpected_children > 0)
    if unexpected_children:
        return  # os.wait() would never end

    codes = []
    for step in range(75):
        if step % 15 == 0:
            if not os.fork():
                os._exit(step)
            with contextlib.suppress(ChildProcessError):
                while True:
                    codes.append(os.waitstatus_to_exitcode(os.wait()[1]))
        kept.append(work())
    print(codes, "SIGCHLD:", len(signals))
    inherited = subprocess.run(["ls", "/dev/fd"], close_fds=False, capture_output=True, text=True)
    print("descriptors that a child inherits:", inherited.stdout.split())


if __name__ == "__main__":
    with job():
        main()
