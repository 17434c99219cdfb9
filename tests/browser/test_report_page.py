"""The HTML report in a narrow window."""

import dataclasses
from pathlib import Path

import pytest

import labkit
from labkit.model.report import BreakdownRow
from labkit.model.shortage import Value
from labkit.views.page import report_page

pytestmark = pytest.mark.browser
LONG = "a_name_without_any_space_" * 4


def test_it_fits_a_window_of_400_pixels(browser):
    run = labkit.load(Path(__file__).parents[1] / "fixtures" / "run-1.json")
    tensor = Value(name=LONG, function="forward", shape=(64, 3, 224, 224), dtype="float32", bytes=10**9)
    finding = dataclasses.replace(
        run.report.findings[0], title=f"`{LONG}` grows.", file=f"{LONG}.py", source=LONG, tensors=(tensor,)
    )
    report = dataclasses.replace(
        run.report,
        label=f"{LONG}.py",
        summary=f"{LONG}.py: finished",
        error=LONG,
        findings=(finding,),
        breakdown=(BreakdownRow("other tensors and arrays", 10**9),),
    )
    page = browser.new_page(viewport={"width": 400, "height": 700})
    page.set_content(report_page(report, [run.trace]))
    assert page.locator("table").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    page.close()
