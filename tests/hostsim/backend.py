"""This becomes `torch.hostsim`, as `torch.cuda` is CUDA's. PyTorch calls `load` as it is imported.

TORCH_HOSTSIM holds JSON: fields of `Settings`, and `ballast`, which is host memory to take at once.
"""

import contextlib
import ctypes
import json
import os
import sys
from pathlib import Path

import torch


class Settings(ctypes.Structure):  # source/device.h explains them
    _fields_ = (
        ("capacity", ctypes.c_size_t),
        ("occupied", ctypes.c_size_t),
        ("fraction", ctypes.c_double),
        ("has_figures", ctypes.c_bool),
        ("has_kernels", ctypes.c_bool),
        ("skips_work", ctypes.c_bool),
        ("user", ctypes.c_int),
    )


_library = ctypes.CDLL(str(Path(__file__).with_name("device.so")))
settings = Settings.in_dll(_library, "hostsim_settings")
_wanted = json.loads(os.environ.get("TORCH_HOSTSIM", "{}"))
_ballast = b"x" * _wanted.pop("ballast", 0)


def load():
    for name, value in _wanted.items():
        setattr(settings, name, value)
    torch.utils.rename_privateuse1_backend("hostsim")
    _library.hostsim_register()
    torch._register_device_module("hostsim", sys.modules[__name__])


def is_initialized():
    return settings.user == os.getpid()


def _is_in_bad_fork():
    return settings.user not in (0, os.getpid())


def is_available():
    return True


def device_count():
    return 1


def current_device():
    return 0


def device(_):
    return contextlib.nullcontext()


def get_amp_supported_dtype():
    return [torch.bfloat16]


def get_rng_state(*_):
    return torch.get_rng_state()


def set_rng_state(state, *_):
    torch.set_rng_state(state)


def manual_seed_all(_):
    """The CPU's generator makes all random numbers."""


def empty_cache():
    torch._C._accelerator_emptyCache()


def memory_stats(index=0):
    nested = torch._C._accelerator_getDeviceStats(index)
    return {
        f"{name}.all.current": nested[name]["all"]["current"]
        for name in ("allocated_bytes", "reserved_bytes")
    }


def mem_get_info(index=0):
    return torch._C._accelerator_getMemoryInfo(index)


def get_per_process_memory_fraction(_=None):
    return settings.fraction


def set_per_process_memory_fraction(fraction):
    settings.fraction = fraction
