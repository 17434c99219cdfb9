"""Show what labkit does, for a bug report."""

import logging
import os
import platform
import sys

VARIABLE = "LABKIT_VERBOSE"


def log_if_asked() -> None:
    """For labkit's own processes. In a user's, the `labkit` logger is theirs to set up."""
    if os.environ.get(VARIABLE):
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("labkit: %(relativeCreated)6d ms %(module)s: %(message)s"))
        log = logging.getLogger("labkit")
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)
        log.info("Python %s at %s, on %s", platform.python_version(), sys.executable, platform.platform())
