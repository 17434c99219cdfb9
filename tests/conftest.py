"""Lets a trial's child run functions from test modules, which it cannot import."""

import contextlib

import cloudpickle
import pytest


@pytest.fixture(autouse=True)
def _send_test_module_by_value(request):
    with contextlib.suppress(ValueError):
        cloudpickle.register_pickle_by_value(request.module)
