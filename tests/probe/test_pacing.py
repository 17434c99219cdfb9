"""Looks are paced by the bytes gained, and the job's clock leaves its pauses out."""

from support import MB

from labkit.probe import clock
from labkit.probe.pacing import Gains


def looks_on_the_way(levels):
    gains, looks = Gains(), 0
    for level in levels:
        if gains.needs_look_at(level * MB):
            gains.note_look()
            looks += 1
    return looks


def test_small_growth_gets_several_looks_and_huge_growth_not_many_more():
    assert 4 <= looks_on_the_way(range(200, 330)) < looks_on_the_way(range(200, 80_000)) < 40


def test_memory_that_comes_and_goes_gets_one_look():
    assert looks_on_the_way([200, 900] * 100) == 1


def test_own_clock_leaves_out_pauses_and_waits_for_a_core(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(clock, "monotonic", lambda: now[0])
    own = clock.OwnClock()
    own._schedstat = schedstat = tmp_path / "schedstat"
    with own.paused():
        now[0] += 5
    now[0] += 10
    schedstat.write_text("1000000000 7000000000 9")
    assert own.read().own == 3
    schedstat.write_text("1000000000 12000000000 9")  # it also waited during the pause
    assert own.read().own == 1
