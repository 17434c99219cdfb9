"""What this machine can reproduce and measure."""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass

from labkit.model.units import GB, format_size
from labkit.system.accelerator import find_accelerator
from labkit.system.limits import memory_limit
from labkit.system.memory import read_memory
from labkit.system.native import find_py_spy, native_stack
from labkit.system.nvml import read_gpus


@dataclass(frozen=True, slots=True)
class Ability:
    name: str
    found: str
    gap: str = ""  # what is lost, and what to do


def abilities() -> list[Ability]:
    return [_start_method(), _pss(), _memory(), _shared_memory(), _opencv(), _ptrace(), _gpu()]


def pss_gap() -> str:
    return "This system does not say which pages processes share, as Linux does." if _pss().gap else ""


def opencv_gap() -> str:
    opencv = _opencv()
    text = f"This OpenCV's thread pool is {opencv.found}, and only the one in PyPI's wheel hangs this way."
    return text if opencv.gap else ""


def _start_method() -> Ability:
    default = multiprocessing.get_all_start_methods()[0]
    gap = (
        ""
        if default == "fork"
        else "The lessons choose fork explicitly. In your own code, each worker gets a full copy of the "
        "dataset."
    )
    return Ability("start method", default, gap)


def _pss() -> Ability:
    reading = read_memory(os.getpid())
    if reading and reading.memory.pss is not None:
        return Ability("PSS", "measured")
    return Ability(
        "PSS", "not reported", "Lessons 00, 01, 02 and 06 show recordings. Use Linux 4.14 or later."
    )


def _memory() -> Ability:
    limit = memory_limit()
    gap = (
        ""
        if limit.available >= 2 * GB
        else "Lessons may halve their sizes. Close programs, or raise the limit."
    )
    return Ability(
        "memory limit",
        f"{format_size(limit.total)} ({limit.source}), {format_size(limit.available)} free",
        gap,
    )


def _shared_memory() -> Ability:
    if not os.path.isdir("/dev/shm"):
        return Ability("/dev/shm", "none")
    free = shutil.disk_usage("/dev/shm").free
    gap = (
        ""
        if free >= GB / 2
        else "Workers' batches may not fit, which causes a bus error. In Docker, pass --shm-size=2g."
    )
    return Ability("/dev/shm", f"{format_size(free)} free", gap)


def _opencv() -> Ability:
    remedy = "Lesson 02 shows recordings. Install opencv-python-headless with pip."
    try:
        import cv2
    except ImportError:
        return Ability("OpenCV's threading", "OpenCV is missing", remedy)
    match = re.search(r"Parallel framework:\s*(.*)", cv2.getBuildInformation())
    framework = match[1].strip() if match else "none"
    return Ability("OpenCV's threading", framework, "" if framework == "pthreads" else remedy)


def _ptrace() -> Ability:
    lost = "The report of a hang shows the Python stack, but no native frames."
    if find_py_spy() is None:
        return Ability("ptrace", "py-spy is missing", f"{lost} Install py-spy with pip.")
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-uc", "print(); input()"], stdin=pipe, stdout=pipe) as child:
        assert child.stdout
        child.stdout.readline()
        may_attach = bool(native_stack(child.pid))
        child.communicate(b"\n")
    if may_attach:
        return Ability("ptrace", "py-spy may attach")
    remedy = "In Docker, pass --cap-add=SYS_PTRACE; elsewhere, see kernel.yama.ptrace_scope."
    return Ability("ptrace", "py-spy cannot attach", f"{lost} {remedy}")


def _gpu() -> Ability:
    device, on_host = find_accelerator(), "Lessons 03, 04 and 06 show the same failures in host memory."
    names = ", ".join(f"{gpu.name} ({format_size(gpu.total)})" for gpu in read_gpus())
    if device.kind == "cpu" and device.problem:
        return Ability("GPU", "PyTorch does not load", "No lesson can run. Install torch with pip.")
    if device.problem:
        remedy = "Update the driver, or install a build of PyTorch that supports this card."
        gap = f"PyTorch cannot compute on it: {device.problem}. {remedy} Until then: {on_host}"
        return Ability("GPU", names or device.kind, gap)
    if device.kind != "cpu":
        return Ability("GPU", names or device.kind)
    if names:
        remedy = "Install a CUDA build, and check CUDA_VISIBLE_DEVICES."
        return Ability("GPU", names, f"PyTorch {device.torch_version} cannot use it. {remedy}")
    return Ability("GPU", "none", on_host)
