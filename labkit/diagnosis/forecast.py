"""When the real limit is reached, if a rise goes on as it has."""

import collections
import dataclasses

from labkit.diagnosis.series import Rise
from labkit.model.holdings import DeviceLevel
from labkit.model.report import Finding, Forecast
from labkit.model.trace import Trace


def memory_forecast(
    trace: Trace, rise: Rise, growth: float, device: DeviceLevel | None = None, ceiling: float | None = None
) -> Forecast | None:
    """`growth` is what `rise` came to in bytes, and `ceiling` the most that it can come to."""
    bound = None if ceiling is None else round(ceiling)
    if device:
        resource, limit, spare = device.name, device.limit, device.limit - device.allocated
    elif trace.room:
        seconds = rise.moments[rise.peak].seconds
        used = min(trace.samples, key=lambda sample: abs(sample.seconds - seconds)).memory
        resource, limit, spare = trace.room.source, trace.room.limit, trace.room.reachable - used
    else:
        return None if bound is None else Forecast("host", None, ceiling=bound)
    if bound is not None and bound - growth < spare:
        return Forecast(resource, limit, ceiling=bound)
    return project(rise, resource, limit, spare / growth, bound)


def project(
    rise: Rise, resource: str, limit: int | None, repeats: float, ceiling: int | None = None
) -> Forecast:
    """The limit is reached after `repeats` more rises like this one."""
    repeats = max(repeats, 0)
    steps = None if rise.counter is None else round(repeats * rise.steps)
    return Forecast(resource, limit, round(repeats * rise.seconds, 1), steps, ceiling)


def together(findings: list[Finding]) -> list[Finding]:
    """Leaks that fill the same resource reach its limit sooner than any would alone."""
    speeds: dict[str, float] = collections.defaultdict(float)
    for finding in findings:
        if finding.forecast and finding.forecast.seconds:
            speeds[finding.forecast.resource] += 1 / finding.forecast.seconds

    def hastened(forecast: Forecast | None) -> Forecast | None:
        if not forecast or not forecast.seconds:
            return forecast
        seconds = 1 / speeds[forecast.resource]
        steps = forecast.steps and round(forecast.steps * seconds / forecast.seconds)
        return dataclasses.replace(forecast, seconds=round(seconds, 1), steps=steps)

    return [dataclasses.replace(finding, forecast=hastened(finding.forecast)) for finding in findings]
