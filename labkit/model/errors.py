"""labkit's error and warning classes."""

import os


class LabkitError(ValueError):
    """A request that labkit cannot carry out. The message says what to do."""


class LabkitWarning(UserWarning):
    """Something in labkit failed, and the user's job goes on without it."""


def require_unix() -> None:
    if not hasattr(os, "fork"):
        raise LabkitError("Recording needs Linux or macOS. On Windows, run labkit inside WSL 2.")
