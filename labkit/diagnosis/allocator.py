"""Tell a device allocator's cache from a leak."""

from labkit.diagnosis import policy
from labkit.model.trace import Trace
from labkit.model.units import format_size


def cache_notes(trace: Trace) -> list[str]:
    """For each device on which much is reserved that tensors were never seen to use."""
    readings = [device for sample in trace.samples for device in sample.devices]
    notes = []
    for name in dict.fromkeys(device.name for device in readings):
        own = [device for device in readings if device.name == name]
        allocated, reserved = max(device.allocated for device in own), max(device.reserved for device in own)
        if reserved - allocated >= max(policy.CACHE_BYTES, allocated / 4):
            notes.append(
                f"On {name}, PyTorch reserved {format_size(reserved)}, and tensors were seen to use at most "
                f"{format_size(allocated)}. The rest is the allocator's cache. It is not a leak."
            )
    return notes
