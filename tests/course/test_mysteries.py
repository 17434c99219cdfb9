"""The chart of shapes, and the solutions of the mysteries that do not finish."""

import ast
import re
from types import SimpleNamespace

import pytest
from support import lesson_twin

import labkit
from labkit import course
from labkit.course.mysteries import _ANSWERS, _SHAPES
from labkit.diagnosis.peaks.finding import _CAUSES as PEAK_CAUSES

TWIN = lesson_twin("08")
IN_PIECES = "torch.cat([(part @ codes.T).topk(2).values for part in codes.split(500)])"
TWO_FAULTS = labkit.Report(
    tuple(labkit.Finding(cause, "", "", "") for cause in ("reference-cycle", "oversized-tensor")),
    outcome="finished",
)
SOLUTIONS = {
    "record_inputs": {"stdout=subprocess.PIPE": "stdout=open(os.devnull, 'wb')"},
    "find_duplicates": {"similarity = codes @ codes.T": "pass", "similarity.topk(2).values": IN_PIECES},
}


def test_every_cause_of_a_peak_can_be_guessed():
    assert {name for name, _ in PEAK_CAUSES} <= set(_ANSWERS)


def test_every_cause_in_the_chart_can_be_guessed():
    names = {name for *_, causes in _SHAPES for name in re.findall(r"\w+(?:-\w+)+", causes)}
    assert {"stalled-main", "oversized-tensor"} <= names <= set(_ANSWERS)


def _output_of_guess(capsys, report, *answer):
    course.guess(SimpleNamespace(report=report), *answer)
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "answer",
    [
        ("reference-cycle", "oversized-tensor"),
        ("Reference cycle, oversized_tensor",),
        (["reference cycle", "oversized-tensor"],),
        ("`oversized-tensor` and `reference-cycle`",),
    ],
)
def test_a_guess_is_read_as_people_type_it(capsys, answer):
    assert "✓ labkit agrees." in _output_of_guess(capsys, TWO_FAULTS, *answer)


@pytest.mark.parametrize(
    ("report", "answer", "message"),
    [
        (TWO_FAULTS, "reference-cycle", "✗ Right, but there is another cause."),
        (TWO_FAULTS, "healthy", "✗ labkit does not agree."),
        (TWO_FAULTS, "retained graphs", "Did you mean `retained-graph`?"),
        (TWO_FAULTS, "?", "Put your answer"),
        (labkit.Report(outcome="finished"), "healthy", "✓ labkit agrees."),
        (labkit.Report(outcome="error"), "healthy", "✗ The run did not finish"),
        (labkit.Report(outcome="finished", is_measured=False), "healthy", "✗ labkit could not measure"),
    ],
)
def test_a_guess_is_judged(capsys, report, answer, message):
    assert message in _output_of_guess(capsys, report, answer)


@pytest.mark.slow
@pytest.mark.parametrize("name", SOLUTIONS)
@pytest.mark.usefixtures("no_heap_gaps")
def test_solution_is_healthy(name):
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
