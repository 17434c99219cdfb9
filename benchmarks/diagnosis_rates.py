"""How often `labkit run` is right about a broken script, and how often it blames a sound one.

A case is a folder with `broken.py` and `fixed.py`, or with `healthy.py`, and the label in `case.json`.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

CASES = Path(__file__).with_name("cases")
VARIANTS = ("broken.py", "fixed.py", "healthy.py")
PATIENCE_SECONDS = 180

Record = dict[str, Any]


def run_case(script: Path, saved_run: Path | None = None) -> Record:
    """The JSON report on `script`, which runs as train.py, with its label out of sight."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "project")
        shutil.copytree(script.parent, folder, ignore=shutil.ignore_patterns("case.json", *VARIANTS))
        folder.chmod(0o700)
        shutil.copyfile(script, folder / "train.py")
        options = ["--no-keep", "--json", "report.json", "--hang-after", "10", "--stop-on-hang"]
        options += ["--save", str(saved_run.absolute())] if saved_run else []
        command = [sys.executable, "-m", "labkit", "run", *options, "train.py"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet, start_new_session=True) as job:
            try:
                job.wait(PATIENCE_SECONDS)
            except subprocess.TimeoutExpired:
                pass  # the report then says "running"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(job.pid, signal.SIGKILL)
        report: Record = json.loads((folder / "report.json").read_text())
        return report


def mistakes(report: Record, script: Path) -> list[str]:
    findings = report["findings"]
    said = [f"{f['cause']} in {f['holder']} at {f['file']}:{f['line']}" for f in findings]
    if script.name != "broken.py":
        ending = [] if report["outcome"] == "finished" else [f"outcome {report['outcome']}"]
        return [f"false alarm: {text}" for text in said] + ending
    if not findings:
        return ["missed"]
    label, first = json.loads(script.with_name("case.json").read_text()), findings[0]
    place = Path(first["file"] or "").name, first["line"]
    checks = {
        "cause": first["cause"] == label["cause"],
        "holder": not label["holders"]
        or set(re.findall(r"\w+", first["holder"] or "")) & {*label["holders"]},
        "line": not label["lines"]
        or place in [(label.get("file", "train.py"), line) for line in label["lines"]],
        "size": "growth_mb" not in label or 0.1 <= first["bytes"] / 1e6 / label["growth_mb"] <= 4,
    }
    wrong = [name for name, is_right in checks.items() if not is_right]
    return ([f"wrong {' and '.join(wrong)}: {said[0]}"] if wrong else []) + [
        f"also {text}" for text in said[1:]
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only scripts whose path contains one of these")
    parser.add_argument("--cases", type=Path, default=CASES)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save each run there, for `labkit report`")
    options = parser.parse_args()
    scripts = [path for path in sorted(options.cases.glob("*/*.py")) if path.name in VARIANTS]
    broken, sound = [], []
    for script in scripts:
        name = f"{script.parent.name}/{script.stem}"
        if not options.names or any(part in name for part in options.names):
            saved_run = options.keep and options.keep / f"{name.replace('/', '.')}.json"
            found = mistakes(run_case(script, saved_run), script)
            (broken if script.name == "broken.py" else sound).append(bool(found))
            print(f"{name:40} {'; '.join(found) or 'right'}", flush=True)
    print(f"\nRight in cause, holder, line and size: {broken.count(False)} of {len(broken)} broken scripts")
    print(f"False alarms: {sum(sound)} of {len(sound)} fixed and healthy scripts")
    return 0 if sum(broken) <= len(broken) / 10 and not any(sound) else 1


if __name__ == "__main__":
    sys.exit(main())
