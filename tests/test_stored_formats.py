"""Files that a release wrote. They are never regenerated: every later version must open them whole."""

import json
from pathlib import Path

import torch

import labkit
from labkit.cli.main import main
from labkit.model.codec import encode

FIXTURES = Path(__file__).with_name("fixtures")


def _is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and _is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(_is_within, old, new))
    return old == new


def test_saved_run_of_format_1():
    run = labkit.load(FIXTURES / "run-1.json")
    assert _is_within(json.loads((FIXTURES / "run-1.json").read_text())["trace"], encode(run.trace))
    assert (run.outcome, run.trace.steps) == ("hung", 60)
    found = [(finding.cause, finding.holder, finding.line) for finding in run.report.findings]
    assert found == [("stalled-worker", None, 4), ("accumulated-tensors", "kept", 7)]


def test_report_of_format_1(tmp_path):
    assert main(["report", str(FIXTURES / "report-1.json"), "--json", str(tmp_path / "again.json")]) == 0
    assert _is_within(
        *(json.loads(path.read_text()) for path in (FIXTURES / "report-1.json", tmp_path / "again.json"))
    )


def test_spool_of_format_1():
    with labkit.TensorSpool(FIXTURES / "spool-1.spool") as spool:
        assert [(item.dtype, item.tolist()) for item in spool] == [
            (torch.int64, [0, 1, 2]),
            (torch.bfloat16, [[1.5]]),
        ]
