"""A private JupyterLab server that reads and writes none of the user's Jupyter state."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import psutil

TIMEOUT_SECONDS = 180  # only a failure waits this long

SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
    # Windowing keeps cells that are out of view out of the page.
    "notebook-extension/tracker": {"windowingMode": "none", "scrollPastEnd": False},
}


@dataclass(frozen=True)
class Server:
    root: Path
    port: int
    token: str

    def url(self, notebook: str) -> str:
        return f"http://127.0.0.1:{self.port}/lab/tree/{quote(notebook)}?reset&token={self.token}"


@contextmanager
def jupyter_lab(root: Path, *, theme: str = "light", command: Sequence[str] = ()) -> Iterator[Server]:
    """Serve `root` on loopback. On exit the server, its kernels and their children are gone.

    `command` is another way to start JupyterLab on `root`, such as `make lab`.
    """
    token = secrets.token_hex(24)
    with tempfile.TemporaryDirectory(prefix="labkit-lab-") as folder:
        state = Path(folder)
        _write_settings(state / "settings", theme)
        _write_config(state)
        command = command or [sys.executable, "-m", "jupyterlab", "--allow-root", "--ip=127.0.0.1", str(root)]
        environment = os.environ | {
            "JUPYTER_TOKEN": token,
            "JUPYTER_PREFER_ENV_PATH": "1",
            "JUPYTER_CONFIG_DIR": str(state / "config"),
            "JUPYTER_DATA_DIR": str(state / "data"),
            "JUPYTER_RUNTIME_DIR": str(state / "runtime"),
            "JUPYTERLAB_SETTINGS_DIR": str(state / "settings"),
            "JUPYTERLAB_WORKSPACES_DIR": str(state / "workspaces"),
            "IPYTHONDIR": str(state / "ipython"),
        }
        with (state / "log").open("w") as log:
            process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            yield Server(root, _wait_for_port(process, state), token)
        finally:
            _end(process)


def _write_settings(folder: Path, theme: str) -> None:
    themed = SETTINGS | {"apputils-extension/themes": {"theme": f"JupyterLab {theme.title()}"}}
    for plugin, values in themed.items():
        path = folder / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))


def _write_config(state: Path) -> None:
    config = {
        "ServerApp": {"port": _free_port(), "open_browser": False},
        "FileCheckpoints": {"checkpoint_dir": str(state / "checkpoints")},
        # The default extension manager goes online.
        "LabApp": {"open_browser": False, "expose_app_in_browser": True, "extension_manager": "readonly"},
    }
    (state / "config").mkdir()
    (state / "config" / "jupyter_config.json").write_text(json.dumps(config))


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _wait_for_port(process: subprocess.Popen[bytes], state: Path) -> int:
    # The server moves on if its port was taken meanwhile, so its own file is what counts.
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, json.JSONDecodeError, StopIteration):
            server_file = next(state.glob("runtime/jpserver-*.json"))
            port = int(json.loads(server_file.read_text())["port"])
            socket.create_connection(("127.0.0.1", port)).close()
            return port
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{(state / 'log').read_text()}")


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is not None:
        return
    # Kernels run in their own process groups, so they are listed while they still have a parent.
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    try:
        process.wait(30)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    for descendant in descendants:
        with suppress(psutil.NoSuchProcess):
            descendant.kill()
