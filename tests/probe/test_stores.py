"""The line that stores into a holder is found from the source. It ends in `# here`."""

import textwrap

import pytest

from labkit.probe.census.statements import Sources
from labkit.probe.census.stores import StoreFinder, Wanted

CASES = {
    "through an argument": (
        Wanted(["history"], ""),
        """
        def remember(into, item):
            into.append(item)  # here
        history = []
        for step in steps:
            remember(history, step)
        """,
    ),
    "through a variable": (
        Wanted(["logs", '["val"]'], ""),
        """
        for step in steps:
            logs["train"].append(1)
            mine = logs.setdefault("val", [])
            mine.append(step)  # here
        """,
    ),
    "in its own class": (
        Wanted(["meter", ".values"], "", owners=["Meter"]),
        """
        class Other:
            def add(self, x): self.values.append(x)
        class Meter:
            def __init__(self): self.values = []
            def add(self, x): self.values.append(x)  # here
        """,
    ),
    "in a function that its class calls": (
        Wanted(["codebook", ".mean"], "", owners=["Codebook"]),
        """
        def blend(old, new):
            old.lerp_(new, 0.1)  # here
        class Codebook:
            def forward(self, x): blend(self.mean, x)
        """,
    ),
    "under another name": (
        Wanted(["shared"], "", aliases=["sink"]),
        """
        class Writer:
            def write(self, x): self.sink.append(x)  # here
        shared = []
        """,
    ),
    "not where it is only read": (
        Wanted(["card", ".mean", '["loss"]'], ""),
        """
        def blend(self, name, value):
            before = self.mean.get(name, value)
            self.mean[name] = before + value  # here
        """,
    ),
    "in the loop that runs": (
        Wanted(["outputs"], ""),
        """
        for batch in train:
            outputs.append(1)
        for batch in test:
            wait()  # running
            outputs.append(batch)  # here
        """,
    ),
    "past a line that looks like a magic": (
        Wanted(["kept"], ""),
        """
        same = (a
            != b)
        kept.append(same)  # here
        """,
    ),
}


@pytest.mark.parametrize(("wanted", "source"), CASES.values(), ids=CASES)
def test_storing_line_is_found(tmp_path, wanted, source):
    file = tmp_path / "train.py"
    file.write_text(textwrap.dedent(source))
    running = [
        (str(file), number) for number, line in enumerate(source.split("\n"), 1) if "# running" in line
    ]
    match = StoreFinder(Sources(), [str(file)], running).find(wanted)
    assert Sources().place_of(match.statement).source.endswith("# here") and match.stores and match.is_alone


def test_line_in_a_lambda_belongs_to_the_lambda(tmp_path):
    file = tmp_path / "train.py"
    file.write_text("def train():\n    layer.register_forward_hook(lambda *args: kept.append(args))\n")
    match = StoreFinder(Sources(), [str(file)], []).find(Wanted(["kept"], "train"))
    assert match.statement.function_name == "<lambda>"


def test_two_lines_that_are_equally_likely_are_not_certain(tmp_path):
    file = tmp_path / "train.py"
    file.write_text("for x in xs:\n    if x: kept.append(1)\n    else: kept.append(2)\n")
    match = StoreFinder(Sources(), [str(file)], []).find(Wanted(["kept"], ""))
    assert (match.statement.line, match.is_alone) == (2, False)


def test_aliases_of_aliases_do_not_multiply(tmp_path):
    file = tmp_path / "library.py"
    file.write_text("def step(state):\n" + "    state = state.inner\n" * 30 + "    state.append(1)\n")
    finder = StoreFinder(Sources(), [str(file)], [])
    assert len(list(finder._meanings(("state",), finder.statements[-1], 3))) < 100
