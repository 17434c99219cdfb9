"""The chart of shapes, and the solutions of the mysteries that do not finish."""

import ast
import re
from pathlib import Path

import pytest

import labkit
from labkit import course
from labkit.course.mysteries import _ANSWERS, _SHAPES
from labkit.diagnosis.peaks.finding import _CAUSES as PEAK_CAUSES

TWIN = Path(__file__).parents[2] / "notebooks" / "source" / "08_mysteries.py"
IN_PIECES = "torch.cat([(part @ codes.T).topk(2).values for part in codes.split(500)])"
SOLUTIONS = {
    "record_inputs": {"stdout=subprocess.PIPE": "stdout=open(os.devnull, 'wb')"},
    "find_duplicates": {"similarity = codes @ codes.T": "pass", "similarity.topk(2).values": IN_PIECES},
}


def test_every_cause_of_a_peak_can_be_guessed():
    assert {name for name, _ in PEAK_CAUSES} <= set(_ANSWERS)


def test_every_cause_in_the_chart_can_be_guessed():
    names = {name for *_, causes in _SHAPES for name in re.findall(r"\w+(?:-\w+)+", causes)}
    assert {"stalled-main", "oversized-tensor"} <= names <= set(_ANSWERS)


def test_a_guess_of_a_peak_is_judged(capsys):
    course.guess(labkit.Run(labkit.Trace(outcome="finished")), "oversized-tensor")
    assert "labkit sees it otherwise." in "".join(capsys.readouterr())


@pytest.mark.slow
@pytest.mark.parametrize("name", SOLUTIONS)
def test_solution_is_healthy(name, monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
    kinds = ast.Import | ast.ImportFrom | ast.FunctionDef
    source = "\n".join(
        ast.unparse(node) for node in ast.parse(TWIN.read_text()).body if isinstance(node, kinds)
    )
    for old, new in SOLUTIONS[name].items():
        assert old in source
        source = source.replace(old, new)
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    run = course.investigate(namespace[name], name)
    assert (run.outcome, list(run.report.findings)) == ("finished", [])
