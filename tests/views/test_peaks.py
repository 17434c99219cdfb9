from types import SimpleNamespace

import pytest

from labkit.model.shortage import Value
from labkit.views.document import to_text
from labkit.views.peaks import tensor_table


@pytest.mark.parametrize(("count", "name"), [(1, "1 tensor saved by Tanh"), (2, "2 tensors saved by Tanh")])
def test_tensors_without_a_variable_are_counted(count, name):
    finding = SimpleNamespace(tensors=[Value("", 400, count=count, saved_by="Tanh")])
    assert name in to_text(tensor_table(finding))
