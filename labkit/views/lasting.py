"""Bring labkit's outputs back when the user's code clears the cell."""

import os
import sys
import threading
import uuid
from typing import Any

_OUTPUTS = ("stream", "display_data", "execute_result", "error")


class LastingOutputs:
    """Outputs that come back after each `clear_output`, above whatever the user shows next.

    It replaces the `send` method of the kernel's session. ipykernel's own hooks see only one thread,
    and printed text is sent from another.
    """

    def __init__(self, shell: Any) -> None:
        self._events = shell.events
        self._session: Any = getattr(shell.display_pub, "session", None)  # `%%capture` has none
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._contents: dict[str, Any] = {}  # by display id
        self._cell: dict[str, Any] = {}  # the header of the request that shows them
        self._capturing: set[str] = set()  # Output widgets that now take the cell's output
        self._is_clear_due = False
        self._is_closed = self._session is None
        if self._session is not None:
            self._send, self._replaced = self._session.send, vars(self._session).get("send")
            self._session.send = self

    def new_id(self) -> str:
        """What is displayed with this `display_id` comes back after a clear."""
        name = uuid.uuid4().hex
        with self._lock:
            self._contents[name] = None
        return name

    def close(self) -> None:
        if self._is_clear_due:  # the rest of the cell may still show something, which triggers the clear
            self._events.register("post_run_cell", self._after_cell)
        else:
            self._unhook()

    def __call__(
        self, stream: Any, msg_or_type: Any, content: Any = None, parent: Any = None, *more: Any, **named: Any
    ) -> Any:
        def send() -> Any:
            return self._send(stream, msg_or_type, content, parent, *more, **named)

        if self._is_closed or os.getpid() != self._pid:
            return send()
        kind, body, cell = _read(msg_or_type, content, parent)
        if kind == "comm_msg":
            self._note_capture(body)
        if kind not in (*_OUTPUTS, "update_display_data", "clear_output"):
            return send()
        with self._lock:
            if (name := (body.get("transient") or {}).get("display_id")) in self._contents:
                self._contents[name], self._cell = body, self._cell or cell
                return send()
            if self._capturing or not self._cell or cell.get("msg_id") != self._cell.get("msg_id"):
                return send()
            if kind == "clear_output":
                # Delay a clear with `wait=True`, so that the user's next output triggers it, and not ours.
                self._is_clear_due = bool(body.get("wait"))
                if not self._is_clear_due:
                    self._clear(stream, wait=False)
                return None
            if self._is_clear_due and kind in _OUTPUTS:
                self._is_clear_due = False
                self._clear(stream, wait=True)
            return send()

    def _clear(self, stream: Any, wait: bool) -> None:
        self._send(stream, "clear_output", {"wait": wait}, self._cell)
        for content in filter(None, self._contents.values()):
            self._send(stream, "display_data", content, self._cell)

    def _note_capture(self, body: dict[str, Any]) -> None:
        """Inside `with output_widget:`, a clear is meant for that widget."""
        data = body.get("data")
        state = data.get("state") if isinstance(data, dict) else None
        if not isinstance(state, dict) or "msg_id" not in state:
            return
        if state["msg_id"]:
            self._capturing.add(body["comm_id"])
        elif body["comm_id"] in self._capturing:
            self._capturing.remove(body["comm_id"])
        else:  # our outputs are in that widget, and nothing more will be sent to it
            self._is_clear_due = False

    def _after_cell(self, _result: object) -> None:
        self._events.unregister("post_run_cell", self._after_cell)
        try:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()  # the kernel sends the cell's last text only after this event
        finally:
            self._unhook()

    def _unhook(self) -> None:
        self._is_closed = True
        # Runs may end in any order, so the hook of an ended run may be wrapped by that of a running one.
        while isinstance(top := getattr(self._session, "send", None), LastingOutputs) and top._is_closed:
            if top._replaced is None:
                del self._session.send
            else:
                self._session.send = top._replaced


def _read(msg_or_type: Any, content: Any, parent: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """A message's type, content and parent header, from either form that `Session.send` takes."""
    if not isinstance(msg_or_type, str):
        content, parent = msg_or_type["content"], msg_or_type["parent_header"]
        msg_or_type = msg_or_type["header"]["msg_type"]
    parent = parent or {}
    return msg_or_type, content if isinstance(content, dict) else {}, parent.get("header", parent)
