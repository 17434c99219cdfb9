"""Python imports this as it starts, because `labkit run` has put its folder on PYTHONPATH.

So the job is a real `python script.py`, with its own `__main__`, `sys.path[0]` and tracebacks. The probe
is loaded as `_labkit.probe`, from outside `sys.path`: the job can import only what it could before.
A job may start any Python, so this file keeps to syntax that Python 2 reads.
"""

import os
import sys


def _start():
    # type: () -> None
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    sys.path_importer_cache.pop(here, None)
    myself = sys.modules.pop("sitecustomize")
    try:
        if sys.version_info >= (3, 10):  # noqa: UP036
            _load_probe(os.path.dirname(os.path.dirname(here)))
    except Exception:  # the report says that this process was seen only from outside
        if os.environ.get("LABKIT_VERBOSE"):
            sys.excepthook(*sys.exc_info())
    try:
        __import__("sitecustomize")  # the one that this file hides
    except ImportError as error:
        sys.modules["sitecustomize"] = myself
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise


def _load_probe(home):
    # type: (str) -> None
    path, loaded = sys.path[:], set(sys.modules)
    own = [os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    library = os.path.dirname(os.__file__)
    sys.path[:] = [folder for folder in path if folder not in own or folder.startswith(library)]
    try:
        package = sys.modules["_labkit"] = type(sys)("_labkit")
        package.__path__ = [home]
        __import__("_labkit.probe.startup")
    finally:
        sys.path[:] = path
    script = os.path.realpath(sys.argv[0])
    is_script = sys.argv[0] not in ("", "-", "-c", "-m")
    first = os.getcwd() if not is_script else script if os.path.isdir(script) else os.path.dirname(script)
    _forget_shadowed(set(sys.modules) - loaded, [first] + own)  # noqa: RUF005
    sys.modules["_labkit.probe.startup"].connect()


def _forget_shadowed(names, folders):
    # type: (set[str], list[str]) -> None
    """A job that has a `json.py` of its own must get that, and not the module that the probe uses."""
    for name in names:
        top = name.partition(".")[0]
        files = [os.path.join(folder, top + end) for folder in folders for end in (".py", "/__init__.py")]
        if any(map(os.path.exists, files)):
            del sys.modules[name]


_start()
