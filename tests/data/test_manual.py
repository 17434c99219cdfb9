import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("datasets.md", "records.md"))
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda source: re.search(r"labkit import (\w+)", source)[1])
def test_an_example_runs_and_prints_what_it_says(run_script, example):
    printed = " ".join(run_script(example))
    assert printed
    for promised in re.findall(r"print\(.*\)  # (.*)", example):
        assert promised in printed
