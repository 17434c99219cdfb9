"""A blocked signal waits for the job, no other arrives, and handlers stay as the job left them."""

import ctypes
import os
import signal

from scaffold import job, work


def state():
    handlers = {number: signal.getsignal(number) for number in sorted(signal.valid_signals())}
    return (
        {int(number): repr(handler) for number, handler in handlers.items() if handler != signal.SIG_DFL},
        sorted(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
        [
            signal.getitimer(timer)
            for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
        ],
    )


def main():
    print(state(), signal.set_wakeup_fd(-1))
    kept, cut_short, usleep = [], 0, ctypes.CDLL(None).usleep
    for _ in range(50):
        kept.append(work())
        cut_short += usleep(5000) != 0  # native code does not retry after a signal, as Python does
    print("sleeps cut short:", cut_short)

    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP, signal.SIGRTMIN):
        os.kill(os.getpid(), number)  # any thread that has not blocked it would take it
        for _ in range(15):
            kept.append(work())
        print(sorted(map(int, signal.sigpending())), signal.sigwait({number}))
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    print(state())


if __name__ == "__main__":
    with job():
        main()
