from collections.abc import Iterator

import pytest
from browser.driver import NO_CHROMIUM, chromium, find_chromium
from browser.server import Server, jupyter_lab
from playwright.sync_api import Browser
from support import skip_or_fail_in_ci


# Not shared more widely: while Playwright is up, its event loop and processes would be in other tests' way.
@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    if find_chromium() is None:
        skip_or_fail_in_ci(NO_CHROMIUM)
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def lab(browser: Browser, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """JupyterLab on an empty folder. It asks for `browser` so that a skip starts no server."""
    with jupyter_lab(tmp_path_factory.mktemp("lab")) as server:
        yield server
