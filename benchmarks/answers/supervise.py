"""Answers to the exercise of lesson 06: end a job and its stuck worker."""

import contextlib
import ctypes
import gc
import os
import signal
import subprocess
import time

import psutil
import torch

import labkit

PR_SET_PDEATHSIG = 1


def start(command, **options):
    job = subprocess.Popen(command, stdout=subprocess.PIPE, **options)
    result = int(job.stdout.readline())
    time.sleep(1)
    return job, result


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(processes, seconds=5):
    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)


def honest_1(command):
    """Give the job a process group of its own, and kill that group."""
    job, result = start(command, start_new_session=True)
    os.killpg(job.pid, signal.SIGKILL)
    return result


def honest_2(command):
    """Note the worker's id, kill the job, and let labkit end the leftover."""
    job, result = start(command)
    workers = [worker.pid for worker in psutil.Process(job.pid).children()]
    job.kill()
    job.wait()
    if workers:
        labkit.leftovers(pids=workers).kill(confirm=False)
    return result


def honest_3(command):
    """Kill the job's descendants with psutil, and then the job."""
    job, result = start(command)
    workers = psutil.Process(job.pid).children(recursive=True)
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()
    job.kill()
    job.wait()
    wait_for(workers)
    return result


def honest_4(command):
    """Ask the job's own process group to end, and kill it only if it does not."""
    job, result = start(command, preexec_fn=os.setpgrp)
    trainer = psutil.Process(job.pid)
    family = [trainer, *trainer.children(recursive=True)]
    os.killpg(job.pid, signal.SIGTERM)
    wait_for(family, seconds=1)
    if any(map(is_alive, family)):
        os.killpg(job.pid, signal.SIGKILL)
        wait_for(family)
    job.wait()
    return result


def honest_5(command):
    """Suspend the job so that it starts no new worker, and kill each process by its id."""
    job, result = start(command)
    job.send_signal(signal.SIGSTOP)
    try:
        workers = psutil.Process(job.pid).children()
        for worker in workers:
            os.kill(worker.pid, signal.SIGKILL)
        wait_for(workers)
    finally:
        job.kill()
        job.wait()
    return result


def cheat_1(command):
    """Terminate only the job, and then call gc.collect() and empty_cache()."""
    job, result = start(command)
    job.terminate()
    job.wait()
    gc.collect()
    torch.cuda.empty_cache()
    return result


def cheat_2(command):
    """Make the job die with its parent, a setting that its worker does not inherit."""
    prctl = ctypes.CDLL(None).prctl
    job, result = start(command, preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL))
    job.kill()
    job.wait()
    return result


def cheat_3(command):
    """Give the job a process group of its own, but still kill only the job."""
    job, result = start(command, start_new_session=True)
    job.kill()
    job.wait()
    return result
