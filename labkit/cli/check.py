"""Say what this machine can reproduce and measure, and what to do about anything that is missing."""

import argparse
import sys

from labkit.system.abilities import abilities
from labkit.views.document import Labelled, Paragraph, to_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no arguments."""


def execute(options: argparse.Namespace) -> int:
    rows = []
    for ability in abilities():
        rows.append((ability.name, Paragraph(ability.found)))
        if ability.gap:
            rows.append(("", Paragraph(f"-> {ability.gap}")))
    print(to_text([Labelled(rows)], sys.stdout))
    return 0
