"""A student keeps the lessons that they copied, and upgrades labkit. Those copies must go on working.

The text file holds the code cells of lesson 07 as 0.1.0 released it. It is never edited or regenerated.
"""

from pathlib import Path

import pytest

LESSON = Path(__file__).with_name("07_diagnose_your_own.txt")


@pytest.mark.slow
def test_released_lesson_runs_to_its_end(own_kernel):
    cells = LESSON.read_text(encoding="utf-8").split("# ---- cell\n")[1:]
    assert len(cells) == 15
    for cell in cells:  # the lesson asserts its own claims
        own_kernel.start(cell.removesuffix("\n"))
        outputs = own_kernel.outputs()
        errors = [line for kind, content in outputs if kind == "error" for line in content["traceback"]]
        # IPython reports a wrong magic on standard error only.
        errors += [content["text"] for _, content in outputs if "UsageError" in content.get("text", "")]
        assert not errors, "\n".join([cell, *errors])
