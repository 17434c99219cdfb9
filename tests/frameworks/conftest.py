import importlib.util
import shutil
from pathlib import Path

import pytest
from support import skip_or_fail_in_ci


@pytest.fixture
def job(request, shell, monkeypatch, loopback_only):
    """The test module's JOB as train.py, once the libraries that it NEEDS are known to be there."""
    missing = [name for name in request.module.NEEDS if not importlib.util.find_spec(name)]
    if missing:
        skip_or_fail_in_ci(f"needs {', '.join(missing)}")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    shutil.copy(Path(__file__).with_name("jobs") / request.module.JOB, shell.folder / "train.py")
    return Job(shell)


class Job:
    def __init__(self, shell):
        self.shell = shell

    def findings(self, *command):
        result = self.shell.run("run", "--json", "report.json", *command)
        self.report = self.shell.read_json()
        self.stderr = result.stderr
        assert self.report["outcome"] in ("finished", "hung") and not self.report["notes"], result.stderr
        return self.report["findings"]

    def is_blamed(self, finding, mark):
        lines = (self.shell.folder / "train.py").read_text().splitlines()
        return finding["file"] == "train.py" and lines[finding["line"] - 1].endswith(f"# {mark}")
