from pathlib import Path

import pytest
from harm.harness import WAYS, Twins, assert_unharmed

pytestmark = [pytest.mark.device, pytest.mark.slow]


def test_job_on_a_device_behaves_as_under_python(tmp_path, monkeypatch, device):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # or cuBLAS is not deterministic
    twins = Twins(tmp_path, Path(__file__).with_name("training.py"), device)
    plain = twins.run("plain")
    assert plain.exit_code == 0, plain.stderr
    for way in WAYS:
        assert_unharmed(plain, twins.run(way), looks=2)
