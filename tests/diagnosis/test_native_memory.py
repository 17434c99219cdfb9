"""Growth that no variable holds, on made-up records."""

from support import MB

from labkit.diagnosis.causes import native_memory
from labkit.model.holdings import Census
from labkit.model.trace import Sample, Trace


def detect(resident, allocated):
    """A buffer fills to 100 MB early on, while the process grows steadily by these many MB."""
    censuses = []
    for step in range(10, 1010, 10):
        held, size = min(step, 300) * MB // 3, (200 + resident * step // 1000) * MB
        censuses.append(
            Census(
                seconds=step / 10,
                counts=(step, 0, 0, 0),
                held=held,
                resident=size,
                mapped=size,
                allocated=(200 + allocated * step // 1000) * MB + held,
            )
        )
    samples = tuple(Sample(census.seconds, census.counts, census.resident) for census in censuses)
    return native_memory.detect(Trace(outcome="finished", samples=samples), censuses)


def test_gaps_around_a_bounded_buffer_are_no_leak():
    assert detect(resident=300, allocated=0) is None


def test_what_malloc_has_handed_out_beside_that_buffer_is():
    assert detect(resident=300, allocated=200).cause == "native-memory"


def test_gaps_far_beyond_the_buffer_are_too():
    assert detect(resident=900, allocated=0).cause == "native-memory"
