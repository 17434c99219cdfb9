"""Find out which variables hold a process's memory, without running any of the user's code."""

from ...model.errors import require_unix

require_unix()
