"""Run jobs on all cores, and yield their results in order.

The workers are plain Python processes. multiprocessing would either fork a kernel that has threads,
or import the caller's script again. loky's workers keep running after their parent is killed.
"""

import collections
import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from labkit.data.records.chunk import Chunk
from labkit.data.records.files import Files, Job

_SERVE = "import sys; sys.path.append(sys.argv[1]); from labkit.data.records.pool import serve; serve()"
_IMPORT_ROOT = str(Path(__file__).parents[3])


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_in_order(jobs: Iterable[Job], workers: int) -> Generator[Chunk, None, None]:
    """With one worker, everything happens in this process."""
    pending: collections.deque[Job | Future[Chunk | Files]] = collections.deque()
    with contextlib.closing(_Pool(workers)) as pool:
        for job in _with_error_as_last_job(jobs):
            pending.append(job if isinstance(job, Chunk) or workers == 1 else pool.submit(job))
            while pending and (
                not isinstance(pending[0], Future) or sum(map(_holds_records, pending)) > 2 * workers
            ):
                yield from _finish(pending.popleft())
        while pending:
            yield from _finish(pending.popleft())


def serve() -> None:
    """The main loop of a worker. It ends when the parent exits, because that closes the pipe."""
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            job = pickle.load(sys.stdin.buffer)
            try:
                result = job()
            except (ValueError, OSError) as error:
                result = error
            pickle.dump(result, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)


def _holds_records(job: object) -> bool:
    return not isinstance(job, Chunk) or bool(job.records)


def _with_error_as_last_job(jobs: Iterable[Job]) -> Iterable[Job]:
    """Delays an error from planning, so that an error in an earlier record is reported first."""
    try:
        yield from jobs
    except (ValueError, OSError) as error:
        yield _FailingJob(error)


class _FailingJob:
    def __init__(self, error: Exception) -> None:
        self._error = error

    def __call__(self) -> Chunk:
        raise self._error


def _finish(job: "Job | Future[Chunk | Files]") -> Iterable[Chunk]:
    result = job.result() if isinstance(job, Future) else job if isinstance(job, Chunk | Files) else job()
    return result.read_in_parts() if isinstance(result, Files) else [result]


class _Pool:
    def __init__(self, workers: int) -> None:
        self._threads = ThreadPoolExecutor(workers)
        self._per_thread = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []

    def submit(self, job: Callable[[], Chunk | Files]) -> "Future[Chunk | Files]":
        return self._threads.submit(self._run, job)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in list(self._processes):
            process.kill()
        self._threads.shutdown()
        for process in self._processes:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    def _run(self, job: Callable[[], Chunk | Files]) -> Any:
        if not hasattr(self._per_thread, "process"):
            command = [sys.executable, "-P", "-c", _SERVE, _IMPORT_ROOT]
            pipe = subprocess.PIPE
            self._per_thread.process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, start_new_session=True
            )
            self._processes.append(self._per_thread.process)
        try:
            pickle.dump(job, self._per_thread.process.stdin)
            self._per_thread.process.stdin.flush()
            result = pickle.load(self._per_thread.process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise OSError(
                "A worker process died, perhaps because memory ran out. Try --workers 1 (workers=1)."
            ) from None
        if isinstance(result, Exception):
            raise result
        return result
