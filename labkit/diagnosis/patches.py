"""Write edits as unified diffs that `git apply` takes in the folder where the job started."""

import io
import itertools
import re
from collections.abc import Iterable

from labkit.diagnosis.edits import Edit
from labkit.model.source import Span


def patch_for(edit: Edit) -> str | None:
    store, span = edit.store, edit.store.statement
    spans = [span, *([store.first_import] if edit.new_import and store.first_import else [])]
    if not store.file or (edit.new_import and not store.first_import):
        return None
    known = {
        n: line for one in spans for n, line in enumerate(_lines(one.before + one.text + one.after), one.line)
    }
    rows = {number: [f" {line}"] for number, line in known.items()}
    changed = _numbers(span)
    rows |= {number: [f"-{known[number]}"] for number in changed}
    new = span.before.rpartition("\n")[2] + edit.text + "".join(_lines(span.after)[:1])
    rows[changed[-1]] += [f"+{line}" for line in _lines(new)]
    for first_import in spans[1:]:
        rows[_numbers(first_import)[-1]].append(f"+{edit.new_import}{first_import.line_end}")
    # Without git's own header, the path counts from the current folder, also inside a repository.
    name = store.file + "\t" * (" " in store.file)
    patch, shift = f"--- a/{name}\n+++ b/{name}\n", 0
    for _, group in itertools.groupby(enumerate(sorted(rows)), lambda pair: pair[1] - pair[0]):
        numbers = [number for _, number in group]
        hunk = [row for number in numbers for row in rows[number]]
        length = sum(not row.startswith("-") for row in hunk)
        patch += f"@@ -{numbers[0]},{len(numbers)} +{numbers[0] + shift},{length} @@\n"
        patch += "".join(
            row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n" for row in hunk
        )
        shift += length - len(numbers)
    return patch


def without_overlaps(patches: Iterable[str]) -> list[str]:
    """A patch would no longer apply after another one has changed its lines."""
    kept: list[str] = []
    used: set[tuple[str, int]] = set()
    for patch in patches:
        hunks = [map(int, pair) for pair in re.findall(r"^@@ -(\d+),(\d+)", patch, re.MULTILINE)]
        lines = {(patch.partition("\n")[0], start + n) for start, length in hunks for n in range(length)}
        if used.isdisjoint(lines):
            kept.append(patch)
            used |= lines
    return kept


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _numbers(span: Span) -> range:
    return range(span.first_line, span.first_line + span.text.count("\n") + 1)
