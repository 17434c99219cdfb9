"""The dataclasses display themselves without importing the views, which import them.

The package's `__init__` sets `presenter` to a function that loads `labkit.api.presenter`.
"""

from collections.abc import Callable
from typing import Any

presenter: Callable[[], Any]
