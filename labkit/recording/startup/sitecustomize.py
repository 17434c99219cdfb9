"""Python imports this as it starts, because `labkit run` has put its folder on PYTHONPATH.

So the job is a real `python script.py`, with its own `__main__`, `sys.path[0]` and tracebacks.
"""

import importlib
import os
import sys


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    sys.path_importer_cache.pop(here, None)
    myself = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")  # the one that this file hides
    except ImportError as error:
        sys.modules["sitecustomize"] = myself
        if error.name != "sitecustomize":
            raise
    finally:
        if os.environ.get("LABKIT_PREFIX") == sys.prefix:  # not another Python that the job starts
            _connect(os.path.dirname(os.path.dirname(os.path.dirname(here))))


def _connect(home: str) -> None:
    sys.path.append(home)
    try:
        importlib.import_module("labkit.probe.startup").connect()
    except Exception as error:
        print(f"labkit: could not look inside the job ({error!r}).", file=sys.stderr)
    finally:
        sys.path.pop()


_start()
