from types import SimpleNamespace

from labkit.model.frame import Frame
from labkit.model.trace import StuckProcess
from labkit.recording import standstill


def test_rank_that_dies_during_a_later_look_keeps_its_stack(monkeypatch):
    stack = (Frame("train.py", 22),)
    looks = [StuckProcess(7, None, "unknown", stack), StuckProcess(7, None, "unknown", ())]
    monkeypatch.setattr(standstill, "describe_stuck", lambda _: looks.pop(0))
    rank = SimpleNamespace(
        pid=7, is_rank=True, rank=1, world_size=2, counts=(20,) * 4, collectives=25, subgroups=()
    )
    watch = standstill.StandstillWatch(0, judge=lambda *_: None)  # one node alone cannot judge
    for _ in range(3):
        watch.check({7: rank})
    assert not looks and watch.standstill.stuck[0].stack == stack
