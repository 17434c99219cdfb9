"""How often `labkit run` is right about a broken script, and how often it blames a sound one.

Each patch that it offers is applied. The script must then have no finding, and print the same as before.
"""

import argparse
import functools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from _cases import CASES, Record, label_of, mistakes, run_case, save_recordings, scripts_in


def faults_of_patch(script: Path, patch: str) -> list[str]:
    before, after = (run_case(script, one, is_seeded=True) for one in ("", patch))
    faults = [f"{finding['cause']} after its patch" for finding in after.report["findings"]]
    faults += [f"{after.report['outcome']} after its patch"] * (after.report["outcome"] != "finished")
    is_same = (
        after.output.startswith(before.output)
        if label_of(script).get("dies")
        else after.output == before.output
    )
    return faults + ([] if is_same else ["other output after its patch"])


def score(name: str, script: Path, tries_patches: bool) -> tuple[Record, list[str], list[list[str]]]:
    result = run_case(script)
    patches = [
        finding["patch"] for finding in result.report["findings"] if finding["patch"] and tries_patches
    ]
    wrong, patched = mistakes(result.report, script), [faults_of_patch(script, patch) for patch in patches]
    verdicts = [*(wrong or ["right"]), *("; ".join(faults) or "cured by its patch" for faults in patched)]
    print(f"{name:40} {'; '.join(verdicts)}", flush=True)
    return result.run, wrong, patched


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only scripts whose path contains one of these")
    parser.add_argument("--cases", type=Path, default=CASES, help="benchmarks/public has released packages")
    parser.add_argument("--at-once", type=int, default=1, metavar="N", help="8 makes 2 cores very busy")
    parser.add_argument("--record", type=Path, metavar="FILE", help="keep the runs for tests; tries no patch")
    options = parser.parse_args()
    scripts = scripts_in(options.cases, options.names)
    with ThreadPoolExecutor(options.at_once) as pool:
        scored = pool.map(
            functools.partial(score, tries_patches=not options.record), scripts, scripts.values()
        )
        results = dict(zip(scripts, scored, strict=True))
    if options.record:
        save_recordings({name: run for name, (run, _, _) in results.items()}, options.record)
    broken = [not wrong for name, (_, wrong, _) in results.items() if name.endswith("/broken")]
    sound = [not wrong for name, (_, wrong, _) in results.items() if not name.endswith("/broken")]
    cured = [not faults for _, _, patched in results.values() for faults in patched]
    print(f"\nRight in cause, holder, line and size: {sum(broken)} of {len(broken)} broken scripts")
    print(f"False alarms: {sound.count(False)} of {len(sound)} fixed and healthy scripts")
    print(f"Patches that cured the fault and kept the output: {sum(cured)} of {len(cured)}")
    return 0 if sum(broken) >= 0.9 * len(broken) and all(sound) and all(cured) else 1


if __name__ == "__main__":
    sys.exit(main())
