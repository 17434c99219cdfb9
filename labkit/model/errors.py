"""How labkit complains."""


class LabkitError(ValueError):
    """A request that labkit cannot carry out. The message says what to do."""


class LabkitWarning(UserWarning):
    """Something in labkit failed, and the user's job goes on without it."""
