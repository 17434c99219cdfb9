"""The process that records for `monitor`. It also draws the frames, so the job pays for neither."""

import base64
import contextlib
import os
import socket
import sys
import time

from labkit.model.codec import decode, encode
from labkit.model.runfile import save_trace
from labkit.model.trace import Trace
from labkit.model.units import MB
from labkit.probe.channel import Channel, Message
from labkit.recording.autosave import Autosave
from labkit.recording.recorder import Recorder, Settings
from labkit.views.news import News
from labkit.views.notebook import FramePacer

_LATEST_EVERY = 0.25
_KILLED = {"outcome": "killed", "error": "The process ended inside the monitored block."}


def record(channel: Channel) -> None:
    request = channel.receive()
    with contextlib.closing(Recorder(decode(Settings, request["settings"]))) as recorder:
        channel.send({"address": recorder.address})
        channel.receive()
        recorder.start(request["pid"])
        channel.send({"latest": _latest(recorder.trace(), News())})
        channel.send({"started": True})
        autosave = Autosave(recorder, request["save"], save_trace)
        ending = _follow(channel, recorder, autosave, request) or _KILLED
        if ending is not _KILLED:
            with recorder.faults_as_notes("take a last look"):
                recorder.finish()
        autosave.save(recorder.trace(**ending))
        channel.send({"trace": encode(recorder.trace(**ending))})


def _follow(channel: Channel, recorder: Recorder, autosave: Autosave, request: Message) -> Message | None:
    """Save and draw until the block ends. Returns how it ended, or None if the process died."""
    pacer = FramePacer(request["view"]) if request["view"] else None
    news, told_at = pacer.news if pacer else News(), 0.0
    with contextlib.suppress(EOFError):
        # The job's workers may keep the socket open after its death.
        while os.getppid() == request["pid"]:
            if channel.poll(0.05):
                return channel.receive()
            autosave.save_if_due()
            with recorder.faults_as_notes("report"):
                # A job that keeps the GIL reads nothing, and a full socket would stop the saving too.
                if time.monotonic() - told_at > _LATEST_EVERY and channel.has_room():
                    told_at = time.monotonic()
                    channel.send({"latest": _latest(recorder.trace(), news)})
                if pacer and pacer.is_due() and channel.has_room():
                    png, status = pacer.render([recorder.trace()])
                    channel.send({"png": base64.b64encode(png).decode(), "status": status})
                elif not pacer:
                    news.tell(recorder.trace())
    return None


def _latest(trace: Trace, news: News) -> dict[str, float]:
    if not trace.samples:
        return {}
    sample = trace.samples[-1]
    sizes = {"host": sample.memory, "largest_worker": sample.largest_worker, "device": sample.device_memory}
    figures = {f"memory/{name}_mb": round(size / MB, 1) for name, size in sizes.items() if size}
    return figures | {"memory/findings": float(len(news.report(trace).findings))}


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        record(Channel(socket.socket(fileno=int(sys.argv[1]))))
