"""Pack JSON Lines, arrays and documents, plain or gzipped, into one store for labkit.RecordStore."""

import argparse
import os
import sys
from pathlib import Path

from labkit.data.records.chunk import Options
from labkit.data.records.packing import describe_skipped, write
from labkit.model.errors import LabkitError
from labkit.model.units import format_size, plural


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a file, a folder, or a glob in quotes")
    parser.add_argument(
        "--out", required=True, metavar="STORE", help="the file to write, such as corpus.arrow"
    )
    parser.add_argument(
        "--key", help="where the records sit in each document, such as data or response.items"
    )
    parser.add_argument("--encoding", help="for files that are not UTF-8, UTF-16 or UTF-32, such as gbk")
    parser.add_argument("--compress", action="store_true", help="compress each record; random access stays")
    parser.add_argument("--skip-bad", action="store_true", help="leave bad records out, and count them")
    parser.add_argument("--workers", type=int, metavar="N", help="processes that parse (default: one a core)")
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def execute(options: argparse.Namespace) -> int:
    reading = Options(options.key, options.encoding, options.skip_bad)
    try:
        count, skipped = write(
            map(Path, options.sources),
            options.out,
            reading,
            options.compress,
            options.workers,
            not options.quiet,
        )
    except ValueError as error:
        raise LabkitError(str(error)) from None
    if skipped.skipped:
        print(describe_skipped(skipped), file=sys.stderr)
    left_out = f", skipped {skipped.skipped:,}" if skipped.skipped else ""
    size = format_size(os.path.getsize(options.out))
    print(f"Packed {plural(count, 'record')} into {options.out} ({size}){left_out}.")
    if count == 1 and options.key is None:
        print("If the records sit inside that one document, name their key with --key.", file=sys.stderr)
    return 0
