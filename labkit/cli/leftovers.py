"""List the processes that hold a GPU or have PyTorch loaded, and say which of them nobody needs."""

import argparse
import contextlib
import json
import sys

from labkit.api.leftovers import leftovers
from labkit.model.codec import encode
from labkit.model.errors import LabkitError
from labkit.model.runfile import FORMAT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pids", nargs="*", type=int, metavar="PID", help="list only these processes")
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    parser.add_argument("--kill", action="store_true", help="end the leftovers, after asking")
    parser.add_argument("--yes", action="store_true", help="with --kill, do not ask")


def execute(options: argparse.Namespace) -> int:
    if options.yes and not options.kill:
        raise LabkitError("--yes works only together with --kill. Add --kill, or remove --yes.")
    found = leftovers(options.pids or None)
    document = {"format": FORMAT, "processes": encode(list(found)), "notes": found.notes}
    survived = False
    with contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):
        if options.kill or not options.json:
            print(found)
        if options.kill:
            ending = found.kill(confirm=not options.yes)
            document["ending"], survived = encode(ending), bool(ending.survived)
        elif not options.json and any(row.verdict == "leftover" for row in found):
            print("End them with `labkit leftovers --kill`.")
    if options.json:
        print(json.dumps(document, indent=2))
    return int(survived)
