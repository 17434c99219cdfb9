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
_RUN, _REPORT = "labkit run", "labkit report"

PathLike = str | os.PathLike[str]


def save_trace(trace: Trace, path: PathLike) -> None:
    write_atomically(path, json.dumps({"kind": _RUN, "format": FORMAT, "trace": encode(trace)}))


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
            f"{path} is of format {document.get('format')}, and this labkit reads format {FORMAT}. "
            "Upgrade labkit."
        )
    try:
        return decode(Trace, document.get("trace")) if document["kind"] == _RUN else decode(Report, document)
    except TypeError as error:
        raise LabkitError(f"{path} is damaged: {error}.") from None


def check_writable(path: PathLike) -> None:
    """Fail before a long job, not after it."""
    target = Path(path).absolute()
    if target.is_dir():
        raise LabkitError(f"{path} is a folder; give the name of a file.")
    if not target.parent.is_dir():
        raise LabkitError(f"Cannot write {path}: there is no such folder. Create it first.")
    if not os.access(target if is_stream(target) else target.parent, os.W_OK):
        raise LabkitError(f"Cannot write {path}: the folder is read-only. Choose another.")


def write_atomically(path: PathLike, text: str) -> None:
    """Whatever happens meanwhile, `path` holds either its old content or all of the new."""
    data = text.encode(errors="backslashreplace")
    if is_stream(path):
        Path(path).write_bytes(data)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        draft.write_bytes(data)
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def is_stream(path: PathLike) -> bool:
    """Whether it is something like /dev/null or a pipe."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
