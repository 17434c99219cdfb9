"""Test whether PyTorch can compute on a device. A child does it, so this process initialises nothing."""

import functools
import json
import subprocess
import sys
from dataclasses import dataclass

# A card is counted even if its driver or its chip is too old for this PyTorch.
_TRY = """
import json, torch
kinds = "cuda", "xpu", "mps", torch._C._get_privateuse1_backend_name()
kind = next((kind for kind in kinds if hasattr(torch, kind) and getattr(torch, kind).device_count()), "cpu")
print(json.dumps([torch.__version__, kind]), flush=True)
try:
    square = torch.ones(8, 8, device=kind)
    (square @ square).relu().sum().item()
except Exception as error:
    raise SystemExit(str(error).strip().partition("\\n")[0] or repr(error))
"""
_PATIENCE_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Accelerator:
    torch_version: str  # empty if PyTorch does not load
    kind: str  # such as "cuda", or "cpu" if PyTorch sees no device
    problem: str = ""  # why it cannot be used


@functools.cache
def find_accelerator() -> Accelerator:
    try:
        child = subprocess.run(
            [sys.executable, "-c", _TRY], capture_output=True, text=True, timeout=_PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return Accelerator("", "the GPU", f"it did not answer in {_PATIENCE_SECONDS} seconds")
    answers = [line for line in child.stdout.splitlines() if line.startswith('["')]
    version, kind = json.loads(answers[0]) if answers else ("", "cpu")
    reason = child.stderr.strip().rpartition("\n")[2] or f"the attempt ended with code {child.returncode}"
    return Accelerator(version, kind, reason.rstrip(".") if child.returncode else "")
