"""Callbacks for training frameworks. Each module needs its framework."""

from labkit.model.errors import require_unix

require_unix()
