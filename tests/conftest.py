import contextlib

import cloudpickle
import pytest
from support import Kernel


@pytest.fixture(autouse=True)
def _send_test_module_by_value(request):
    """A trial's child cannot import test modules."""
    with contextlib.suppress(ValueError):
        cloudpickle.register_pickle_by_value(request.module)


@pytest.fixture
def own_kernel(tmp_path):
    kernel = Kernel(tmp_path)
    yield kernel
    kernel.close()


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("kernel"))
    kernel.run("import labkit, torch\nfrom torch.utils.data import DataLoader")
    yield kernel
    kernel.close()
