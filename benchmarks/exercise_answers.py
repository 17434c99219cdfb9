"""Give each exercise's check honest answers and cheats, from benchmarks/answers.

The answers are model-written from the lessons alone, without sight of the checks.
"""

import argparse
import contextlib
import io
import os
import sys
from pathlib import Path

from labkit import course

ANSWERS = Path(__file__).with_name("answers")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="such as captions, or captions.honest_2; all by default")
    names = parser.parse_args().names
    os.environ |= {"MALLOC_MMAP_THRESHOLD_": "65536", "OMP_NUM_THREADS": "1"}  # as in the lessons
    right: dict[str, list[bool]] = {"honest": [], "cheat": []}
    for path in sorted(ANSWERS.glob("*.py")):
        answers: dict = {"__name__": "__main__"}  # like a cell, so that a trial gets the code itself
        exec(compile(path.read_text(), path, "exec"), answers)
        for name, answer in answers.items():
            kind, full_name = name.partition("_")[0], f"{path.stem}.{name}"
            if kind in right and (not names or path.stem in names or full_name in names):
                with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                    verdict = course.check(path.stem, answer)
                right[kind].append(verdict.passed == (kind == "honest"))
                print(f"{'right' if right[kind][-1] else 'WRONG'} {full_name}: {verdict.message}", flush=True)
    print(f"Accepted {sum(right['honest'])} of {len(right['honest'])} honest answers.")
    print(f"Rejected {sum(right['cheat'])} of {len(right['cheat'])} cheats.")
    return int(not all(right["honest"] + right["cheat"]))


if __name__ == "__main__":
    sys.exit(main())
