"""The lessons that use a device assert their own claims."""

import re
import sys
from pathlib import Path

import pytest
from support import MB

pytestmark = pytest.mark.slow
SOURCE = Path(__file__).parents[2] / "notebooks" / "source"


def assert_holds(shell, lesson, device):
    (twin,) = SOURCE.glob(f"{lesson}_*.py")
    job = shell.run(twin, program=[sys.executable])
    assert job.returncode == 0, job.stderr[-4000:]
    assert re.search(f"(go to|weights on): {device}", job.stdout)


@pytest.mark.device
@pytest.mark.parametrize("lesson", ["03", "04"])
def test_lesson_holds(shell, device, lesson):
    assert_holds(shell, lesson, device)


@pytest.mark.parametrize("lesson", ["03", "04"])
def test_lesson_holds_when_steps_take_no_time(shell, hostsim, lesson):
    assert_holds(shell, lesson, hostsim(skips_work=True, ballast=250 * MB))


@pytest.mark.device
def test_lesson_06_holds_when_torch_is_as_large_as_its_cuda_build(shell, request, device):
    if device == "hostsim":
        request.getfixturevalue("hostsim")(ballast=250 * MB)
    assert_holds(shell, "06", device)
