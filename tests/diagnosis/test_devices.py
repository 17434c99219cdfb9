"""The device logic on made-up runs. They test arithmetic, and are no figures of any GPU."""

from labkit.diagnosis.diagnose import diagnose
from labkit.model.holdings import Census, DeviceLevel, Holding
from labkit.model.trace import DeviceSample, Memory, ProcessSample, Sample, Trace
from labkit.recording.censuses import Censuses
from labkit.recording.notes import Notes

UNIT = 10**8


def _sample(step, allocated, reserved):
    main = ProcessSample(9_000_000, Memory(UNIT, UNIT))
    return Sample(step, (step, 0, 0, 0), UNIT, (main,), (DeviceSample("cuda:1", allocated, reserved),))


def test_forecast_is_for_the_device_that_fills():
    def census(step):
        kept = Holding("kept", "kept", tensors=step * UNIT, on_device=step * UNIT, tensor_count=step)
        devices = DeviceLevel("cuda:0", 50 * UNIT, 900 * UNIT), DeviceLevel("cuda:1", step * UNIT, 30 * UNIT)
        return Census((kept,), held=kept.total, devices=devices, seconds=step, counts=(step, 0, 0, 0))

    steps = range(1, 11)
    samples = tuple(_sample(step, step * UNIT, step * UNIT) for step in steps)
    (finding,) = diagnose(
        Trace(outcome="finished", samples=samples, censuses=tuple(map(census, steps)))
    ).findings
    assert (finding.forecast.resource, finding.forecast.steps) == ("cuda:1", 20)
    assert finding.title.startswith("Memory on cuda:1")


def test_growing_cache_is_no_leak():
    report = diagnose(
        Trace(outcome="finished", samples=tuple(_sample(s, UNIT, s * UNIT) for s in range(1, 11)))
    )
    assert report.findings == () and "allocator's cache" in report.notes[0]


def test_growth_on_a_device_alone_makes_a_census_due():
    def is_due(allocated):
        censuses = Censuses(interval=0.1, duty=0.1, notes=Notes())
        for sample in (_sample(0, UNIT, UNIT), _sample(1, allocated, allocated)):
            overdue_by = censuses._overdue_by(sample.processes[0], True, sample, now=0.5)
        return overdue_by >= 0

    assert is_due(2 * UNIT) and not is_due(UNIT)
