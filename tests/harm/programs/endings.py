"""Ends as its argument says, with a thread still at work and exit handlers waiting."""

import atexit
import ctypes
import os
import resource
import signal
import sys
import threading

from scaffold import job, work


class Last:
    def __del__(self, write=os.write):
        write(1, b"the globals are freed\n")


def outlive_main():
    threading.main_thread().join()
    print("the thread has finished")


def main():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.modules["__main__"].last = Last()
    atexit.register(print, "registered first")
    atexit.register(lambda: print("last error:", repr(getattr(sys, "last_value", None))))
    atexit.register(print, "registered last", file=sys.stderr)
    threading.Thread(target=outlive_main).start()
    print("flushed", flush=True)
    print("lost in a sudden end")
    kept = []
    for _ in range(40):
        kept.append(work())
    match sys.argv[1]:
        case "error":
            raise RuntimeError("the job's own") from KeyError("its cause")
        case "message":
            sys.exit("a message in place of a code")
        case "interrupt":
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it in the background
            signal.raise_signal(signal.SIGINT)
        case "terminate":
            signal.raise_signal(signal.SIGTERM)
        case "crash":
            ctypes.string_at(0)
        case "sudden":
            os._exit(7)


if __name__ == "__main__":
    with job():
        main()
