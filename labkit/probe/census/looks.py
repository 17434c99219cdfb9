"""Take censuses of this process, each in a throwaway copy of it."""

import contextlib
import dataclasses
import functools
import json
import pickle
import time
from collections.abc import Sequence
from types import FrameType

from ...model.codec import encode
from ..clock import OwnClock
from ..messages import Look
from ..throwaway import CopyFailed, run_in_copy
from .gauges import Gauges
from .modules import Modules
from .roots import Group
from .step.snapshot import Focus
from .taker import CensusTaker, without_subclasses


class Looks:
    def __init__(self, lightest: int = 100_000, clock: OwnClock | None = None) -> None:
        """Holders of less than `lightest` bytes are not listed."""
        self._taker = pickle.dumps(CensusTaker(lightest))  # what one copy leaves for the next
        self._modules = Modules()
        self._has_failed = False
        self._clock = clock or OwnClock()

    def take_last(self, ended: Sequence[FrameType] = (), focus: Focus | None = None) -> Look:
        """No other look will follow. So this one gets two tries, and the first skips no search."""
        self._has_failed = False
        with contextlib.suppress(CopyFailed):
            return self.take(ended, is_last=True, focus=focus)
        return self.take(ended, is_last=True, focus=focus)

    def take(
        self,
        ended: Sequence[FrameType] = (),
        is_last: bool = False,
        more: Sequence[Group] = (),
        focus: Focus | None = None,
    ) -> Look:
        """One try. After a try that failed, it skips the slow searches."""
        started, cpu_before = time.monotonic(), time.thread_time()
        try:
            self._modules.catch_up()  # in the copy, touching each module would copy a page
            with self._clock.paused():
                answer = run_in_copy(
                    functools.partial(self._in_copy, Gauges.read(), ended, is_last, more, focus)
                )
        except CopyFailed:
            self._has_failed = True
            raise
        self._has_failed = False
        self._taker, census, has_grown, cpu_seconds, self._clock.last = pickle.loads(answer)
        pause = round(time.monotonic() - started, 4)
        return Look(census, has_grown, pause, cpu_seconds + time.thread_time() - cpu_before)

    def _in_copy(
        self,
        gauges: Gauges,
        ended: Sequence[FrameType],
        is_last: bool,
        more: Sequence[Group],
        focus: Focus | None,
    ) -> bytes:
        own_seconds = self._clock.read().own
        taker: CensusTaker = pickle.loads(self._taker)
        with without_subclasses():
            census, has_grown = taker.take(
                gauges, self._modules, ended, is_last, more, self._has_failed, focus
            )
        text = json.dumps(encode(dataclasses.replace(census, own_seconds=own_seconds)))
        reading = self._clock.read()._replace(own=own_seconds)
        return pickle.dumps((pickle.dumps(taker), text, has_grown, time.process_time(), reading))
