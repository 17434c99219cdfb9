"""When a rise has levelled off, on made-up records of a job without steps."""

import pytest

from labkit.diagnosis.series import find_rise
from labkit.model.holdings import Census
from labkit.model.trace import Sample, Trace

NO_STEPS = (0, 0, 0, 0)


@pytest.mark.parametrize(
    ("outcome", "flat", "pause", "fate"),
    [
        ("finished", 0.6, 0, "levelled"),
        ("finished", 0.6, 0.55, "growing"),  # the job stood still for the census
        ("over-budget", 0.6, 0, "growing"),  # no longer than one run of the garbage collector
        ("over-budget", 3, 0, "levelled"),
    ],
)
def test_plateau_counts_only_if_the_job_worked_through_it(outcome, flat, pause, fate):
    censuses = [Census(seconds=tick / 5, counts=NO_STEPS) for tick in range(1, 11)]
    censuses.append(Census(seconds=2 + flat, counts=NO_STEPS, pause=pause))
    trace = Trace(outcome=outcome, samples=(Sample(2 + flat, NO_STEPS, 1),))
    assert find_rise(trace, censuses, [*range(10, 110, 10), 100], least=20).fate == fate
