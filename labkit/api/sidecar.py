"""The process that records for `monitor`. It also draws the frames, so the job pays for neither."""

import base64
import contextlib
import os
import socket
import sys

from labkit.channel import Channel, Message
from labkit.codec import decode, encode
from labkit.recording.autosave import Autosave
from labkit.recording.recorder import Recorder, Settings
from labkit.runfile import save_trace
from labkit.views.news import News
from labkit.views.notebook import FramePacer

_KILLED = {"outcome": "killed", "error": "The process ended inside the monitored block."}


def record(channel: Channel) -> None:
    request = channel.receive()
    with contextlib.closing(Recorder(decode(Settings, request["settings"]))) as recorder:
        channel.send({"address": recorder.address})
        channel.receive()
        recorder.start(request["pid"])
        channel.send({"started": True})
        autosave = Autosave(recorder, request["save"], save_trace)
        ending = _follow(channel, recorder, autosave, request) or _KILLED
        if ending is not _KILLED:
            recorder.finish()
        autosave.save(recorder.trace(**ending))
        channel.send({"trace": encode(recorder.trace(**ending))})


def _follow(channel: Channel, recorder: Recorder, autosave: Autosave, request: Message) -> Message | None:
    """Save and draw until the block ends. Returns how it ended, or None if the process died."""
    pacer = FramePacer(request["view"]) if request["view"] else None
    news = News()
    with contextlib.suppress(EOFError):
        # The job's workers may keep the socket open after its death.
        while os.getppid() == request["pid"]:
            if channel.poll(0.05):
                return channel.receive()
            autosave.save_if_due()
            if pacer and pacer.is_due():
                png, status = pacer.render([recorder.trace()])
                channel.send({"png": base64.b64encode(png).decode(), "status": status})
            elif not pacer:
                news.tell(recorder.trace())
    return None


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        record(Channel(socket.socket(fileno=int(sys.argv[1]))))
