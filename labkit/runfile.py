"""The file that a run is saved in: one JSON document."""

import contextlib
import json
import os
import secrets
from pathlib import Path

from labkit.codec import decode, encode
from labkit.errors import LabkitError
from labkit.trace import Trace

FORMAT = 1
_KIND = "labkit run"

PathLike = str | os.PathLike[str]


def save_trace(trace: Trace, path: PathLike) -> None:
    write_atomically(path, json.dumps({"kind": _KIND, "format": FORMAT, "trace": encode(trace)}))


def load_trace(path: PathLike) -> Trace:
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or document.get("kind") != _KIND:
        raise LabkitError(f"{path} is not a saved labkit run, or it is cut short.")
    if document.get("format") != FORMAT:
        raise LabkitError(
            f"{path} is a run of format {document.get('format')}, and this labkit reads format {FORMAT}. "
            "Upgrade labkit."
        )
    try:
        return decode(Trace, document.get("trace"))
    except TypeError as error:
        raise LabkitError(f"{path} is damaged: {error}.") from None


def check_writable(path: PathLike) -> None:
    """Fail before a long job, not after it."""
    target = Path(path).absolute()
    if target.is_dir():
        raise LabkitError(f"{path} is a folder; give the name of a file.")
    if not target.parent.is_dir():
        raise LabkitError(f"Cannot write {path}: there is no such folder. Create it first.")
    if not os.access(target if _is_stream(target) else target.parent, os.W_OK):
        raise LabkitError(f"Cannot write {path}: the folder is read-only. Choose another.")


def write_atomically(path: PathLike, text: str) -> None:
    """Whatever happens meanwhile, `path` holds either its old content or all of the new."""
    data = text.encode(errors="backslashreplace")
    if _is_stream(Path(path)):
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


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()  # /dev/null, a pipe
