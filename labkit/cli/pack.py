"""Pack JSON Lines, arrays and documents, plain or gzipped, into one store for labkit.RecordStore."""

import argparse
import os
import sys
from pathlib import Path

from labkit.data.records.chunk import Options
from labkit.data.records.packing import write
from labkit.model.errors import LabkitError
from labkit.model.units import format_size, plural


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a file, a folder, or a glob in quotes")
    parser.add_argument(
        "--out", required=True, metavar="STORE", help="the file to write, such as corpus.arrow"
    )
    parser.add_argument(
        "--key", help="the key of the array of records in each document, such as data or response.items"
    )
    parser.add_argument("--encoding", help="for files that are not UTF-8, UTF-16 or UTF-32, such as gbk")
    parser.add_argument(
        "--compress", action="store_true", help="compress each record; random access still works"
    )
    parser.add_argument("--skip-bad", action="store_true", help="leave bad records out, and count them")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="how many processes parse the files (default: one per core)"
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def execute(options: argparse.Namespace) -> int:
    reading = Options(options.key, options.encoding, options.skip_bad)
    try:
        packed = write(
            map(Path, options.sources),
            options.out,
            reading,
            options.compress,
            options.workers,
            not options.quiet,
        )
    except ValueError as error:
        raise LabkitError(str(error)) from None
    for warning in packed.warnings:
        print(warning, file=sys.stderr)
    left_out = f", skipped {packed.skipped:,}" if packed.skipped else ""
    size = format_size(os.path.getsize(packed.path))
    print(f"Packed {plural(packed.count, 'record')} into {options.out} ({size}){left_out}.")
    if packed.count == 1 and options.key is None:
        print("If the records are inside that one document, name their key with --key.", file=sys.stderr)
    return 0
