"""The files that runs and reports are saved in: one JSON document each."""

import contextlib
import json
import os
import secrets
from pathlib import Path

from .codec import decode, encode
from .errors import LabkitError
from .report import Report
from .trace import Trace

FORMAT = 1
_LEAST_COUNTS = 4
_RUN, _REPORT = "labkit run", "labkit report"

PathLike = str | os.PathLike[str]


def save_trace(trace: Trace, path: PathLike, mode: int = 0o666) -> None:
    write_atomically(path, json.dumps({"kind": _RUN, "format": FORMAT, "trace": encode(trace)}), mode)


def save_report(report: Report, path: PathLike) -> None:
    write_atomically(path, json.dumps({"kind": _REPORT, "format": FORMAT, **encode(report)}, indent=2) + "\n")


def load_trace(path: PathLike) -> Trace:
    saved = load_saved(path)
    if isinstance(saved, Report):
        raise LabkitError(
            f"{path} is a report, without measurements. Show it with `labkit report`, or read it as JSON."
        )
    return saved


def load_saved(path: PathLike) -> Trace | Report:
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or document.get("kind") not in (_RUN, _REPORT):
        raise LabkitError(f"{path} is not a saved labkit run, or it is cut short.")
    if document.get("format") != FORMAT:
        raise LabkitError(
            f"{path} has format {document.get('format')}, but this version of labkit reads format {FORMAT}. "
            "Upgrade labkit."
        )
    try:
        if document["kind"] == _REPORT:
            return decode(Report, document)
        return _checked(decode(Trace, document.get("trace")))
    except TypeError as error:
        raise LabkitError(f"{path} is damaged: {error}.") from None


def _checked(trace: Trace) -> Trace:
    lengths = {len(sample.counts) for sample in trace.samples} | {
        len(census.counts) for census in trace.censuses
    }
    if len(lengths) > 1 or min(lengths, default=_LEAST_COUNTS) < _LEAST_COUNTS:
        raise TypeError("some of its step counts are missing")
    if trace.hang and not trace.hang.stuck:
        raise TypeError("its hang names no process")
    return trace


def check_writable(path: PathLike) -> None:
    """Fail before a long job, not after it."""
    target = Path(path).absolute()
    if target.is_dir():
        raise LabkitError(f"{path} is a folder; give the name of a file.")
    if not target.parent.is_dir():
        raise LabkitError(f"Cannot write {path}: there is no such folder. Create it first.")
    if not os.access(target if is_stream(target) else target.parent, os.W_OK):
        raise LabkitError(f"Cannot write {path}: the folder is read-only. Choose another.")


def write_atomically(path: PathLike, text: str, mode: int = 0o666) -> None:
    """Whatever happens meanwhile, `path` holds either its old content or all of the new."""
    data = text.encode(errors="backslashreplace")
    if is_stream(path):
        descriptor = _open_descriptor(path)  # opening it again would write over what the job has written
        with open(path if descriptor is None else descriptor, "wb", closefd=descriptor is None) as stream:
            stream.write(data)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def is_stream(path: PathLike) -> bool:
    """Whether it is something like /dev/null, a pipe, or the file that standard output goes to."""
    is_special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return is_special or _open_descriptor(path) is not None


def _open_descriptor(path: PathLike) -> int | None:
    """The descriptor by which this process writes to `path` already."""
    name = Path(path).name
    for descriptor in (1, 2, *([int(name)] if name.isdecimal() else [])):
        with contextlib.suppress(OSError, OverflowError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None
