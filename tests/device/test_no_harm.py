from pathlib import Path

import pytest
from harm.harness import WAYS, ProgramRunner, assert_unharmed

pytestmark = [pytest.mark.device, pytest.mark.slow]


def test_job_on_a_device_behaves_as_under_python(tmp_path, monkeypatch, device):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # or cuBLAS is not deterministic
    runner = ProgramRunner(tmp_path, Path(__file__).with_name("training.py"), device)
    plain = runner.run("plain")
    assert plain.exit_code == 0, plain.stderr
    for way in WAYS:
        assert_unharmed(plain, runner.run(way), looks=2)
