"""Pools and processes under each start method, with the tracebacks of those that fail."""

import multiprocessing
import warnings

from scaffold import job, work

kept = []


def task(number):
    kept.append(work())
    return number * number


def fail():
    raise ValueError("in the child")


def main():
    warnings.simplefilter("always")  # newer Pythons warn of a fork in a process that has threads
    for method in ("fork", "spawn", "forkserver"):
        context = multiprocessing.get_context(method)
        child = context.Process(target=fail)
        child.start()
        child.join()
        print(method, child.name, child.exitcode, flush=True)
        pool = context.Pool(2)
        print(sum(pool.map(task, range(40))), len(multiprocessing.active_children()))
        try:
            pool.apply(fail)
        except ValueError as error:
            print(error.__cause__)
        pool.close()
        pool.join()


if __name__ == "__main__":
    with job():
        main()
