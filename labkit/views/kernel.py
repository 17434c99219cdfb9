"""Hear what the user does to the Jupyter kernel while a thread works in the background."""

import contextlib
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_on_interrupt: list[Callable[[], None]] = []
_on_click: dict[str, Callable[[], None]] = {}  # by the id of the button's model


def current_cell(shell: Any) -> str:
    """Names the cell that is running. Where the front end sends no id for it, its code is the name."""
    request = shell.get_parent()
    return str(request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code"))


def prepare(shell: Any) -> None:
    """Call this from a cell, before `interrupts` or `early_clicks` is used."""
    # The kernel ignores Interrupt between cells. It installs this handler again after each cell.
    if getattr(shell.kernel, "saved_sigint_handler", None) == signal.SIG_IGN:
        shell.kernel.saved_sigint_handler = _interrupt
    if hears_clicks_while_busy(shell):
        _read_messages_first(shell.kernel)


def hears_clicks_while_busy(shell: Any) -> bool:
    """ipykernel 7 receives messages in a thread of their own. ipykernel 6 reads them only between cells."""
    return getattr(shell.kernel, "shell_channel_thread", None) is not None


@contextlib.contextmanager
def shell_event(shell: Any, name: str, callback: Callable[[Any], None]) -> Iterator[None]:
    shell.events.register(name, callback)
    try:
        yield
    finally:
        shell.events.unregister(name, callback)


@contextlib.contextmanager
def interrupts(shell: Any, callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` when the user interrupts the kernel, whether a cell is running or not."""

    def after_cell(result: Any) -> None:
        if result is not None and isinstance(result.error_in_exec, KeyboardInterrupt):
            callback()

    _on_interrupt.append(callback)
    try:
        with shell_event(shell, "post_run_cell", after_cell):
            yield
    finally:
        _on_interrupt.remove(callback)


@contextlib.contextmanager
def early_clicks(button: Any, callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback`, in another thread, as soon as a click arrives. `on_click` waits for cells."""
    name = button.model_id
    _on_click[name] = callback
    try:
        yield
    finally:
        del _on_click[name]


def _interrupt(*_: object) -> None:
    for callback in list(_on_interrupt):
        callback()


def _read_messages_first(kernel: Any) -> None:
    """JupyterLab could send clicks to a subshell, which is never busy. But that setting is off by default."""

    async def receive(parts: Sequence[Any]) -> None:
        with contextlib.suppress(Exception):  # the kernel reports a bad message itself
            if _on_click:
                _notice_click(kernel.session, parts)
        await kernel.shell_channel_thread_main(parts)

    stream = kernel.shell_stream
    stream.io_loop.add_callback(stream.on_recv, receive, copy=False)


def _notice_click(session: Any, parts: Sequence[Any]) -> None:
    _, signed = session.feed_identities(parts, copy=False)
    # This checks the signature. With `content=True`, the kernel would then refuse the message as a repeat.
    message = session.deserialize(signed, content=False, copy=False)
    if message["msg_type"] == "comm_msg":
        content = session.unpack(message["content"])
        if content["data"].get("content") == {"event": "click"} and content["comm_id"] in _on_click:
            _on_click[content["comm_id"]]()
