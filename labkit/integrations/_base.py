"""What the callbacks of all frameworks share."""

import atexit
import sys
from pathlib import Path
from typing import Any

from labkit.api.monitor import Monitoring
from labkit.api.run import Run
from labkit.model.runfile import PathLike, check_writable
from labkit.model.units import check_hang_after

_active: list["Watching"] = []


class Watching:
    _misses_exceptions = False

    def __init__(self, save: PathLike | None = None, *, hang_after: float = 60.0) -> None:
        check_hang_after(hang_after)
        if save is not None:
            check_writable(save)
        self.run: Run | None = None  # the latest, which is complete once training has ended
        self._save, self._hang_after = save, hang_after
        self._monitoring: Monitoring | None = None

    def _start(self, rank: int, world_size: int, stage: str = "") -> None:
        for other in list(_active):
            if other is self or other._misses_exceptions:
                other._stop(KeyboardInterrupt())  # an earlier run that never reached its end
        save = None if self._save is None else Path(self._save)
        if save:
            save = save.with_stem(".".join(filter(None, [save.stem, stage, f"rank{rank}" if rank else ""])))
        label = f"rank {rank}" if world_size > 1 else ""
        self._monitoring = Monitoring(save, label, self._hang_after, "auto")
        self.run = self._monitoring.run
        self._monitoring.start()
        _active.append(self)
        atexit.register(self._stop_at_exit)

    def _figures(self) -> dict[str, float]:
        return dict(self._monitoring.latest) if self._monitoring else {}

    def _stop(self, error: BaseException | None = None) -> None:
        monitoring, self._monitoring = self._monitoring, None
        if monitoring:
            _active.remove(self)
            atexit.unregister(self._stop_at_exit)
            monitoring.stop(error)

    def _stop_at_exit(self) -> None:
        self._stop(getattr(sys, "last_value", None))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_monitoring": None}  # a copy records nothing
