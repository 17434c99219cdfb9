"""The examples in the README and the manual run, and the manual lists what is public."""

import importlib.util
import re
import shlex
import sys
from pathlib import Path

import pytest

import labkit
from labkit.cli.main import build_parser

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def _blocks(language):
    return [
        pytest.param(block, id=f"{name}-{number}")
        for name, text in PAGES.items()
        for number, block in enumerate(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("example", _blocks("python"))
def test_an_example_runs_and_prints_what_it_says(shell, example):
    if "import lightning" in example and not importlib.util.find_spec("lightning"):
        pytest.skip("needs lightning")
    shell.script("\n".join([example, *(f"{test}()" for test in re.findall(r"def (test_\w+)", example))]))
    if example.startswith("# train.py"):
        result = shell.run("run", "train.py")
        shown = re.search(r"\$ labkit run train.py\n(.*?)```", PAGES["README.md"], re.DOTALL)[1]
        lines = [line for line in shown.splitlines() if line.endswith((".mean()", ".detach()"))]
        assert lines and all(line in result.stderr for line in lines)
    else:
        result = shell.run("train.py", program=[sys.executable])
    assert result.returncode == 0, result.stderr
    for promised in re.findall(r"print\(.*\)  # (.*)", example):
        assert promised in " ".join(result.stdout.split())


def test_commands_in_examples_parse():
    lines = [
        line for block in _blocks("sh") for line in block.values[0].splitlines() if line.startswith("labkit ")
    ]
    assert len(lines) > 5
    for line in lines:
        arguments = shlex.split(line, comments=True)[1:]
        assert build_parser(arguments).parse_args(arguments).execute


def test_reference_lists_exactly_the_public_names():
    table = PAGES["reference.md"].partition("## Python")[2].partition("| `labkit.testing")[0]
    assert set(re.findall(r"`(\w+)`", table)) == set(labkit.__all__)
