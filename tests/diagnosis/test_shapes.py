"""Shapes worked out from source agree with PyTorch's."""

import pytest
import torch

from labkit.diagnosis.peaks.shapes import Shapes
from labkit.model.frame import Frame
from labkit.model.shortage import Computation, Value

TENSORS = {"a": torch.ones(50, 3), "b": torch.ones(70, 3), "column": torch.ones(50, 1), "row": torch.ones(50)}
EXPRESSIONS = (
    *("column - row", "column == row", "torch.add(column, row)", "(column * 2).sub(row)"),
    *("a[:, None] - b[None]", "a.unsqueeze(1) - b", "a[..., None, :] * b.float()"),
    *("a @ b.T", "torch.mm(a, b.t())", "a.matmul(b.transpose(0, 1))", "torch.cdist(a, b)"),
)


def shapes_made_by(source):
    operands = tuple(Value(name, 0, tuple(tensor.shape), "float32") for name, tensor in TENSORS.items())
    return [
        expansion.shape
        for expansion in Shapes(Computation(Frame("", 1, "", source), "", operands)).expansions()
    ]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_shape_of_a_result(expression):
    assert shapes_made_by(f"result = {expression}") == [eval(expression, {"torch": torch, **TENSORS}).shape]


@pytest.mark.parametrize("source", ["a + b", "a * 2 + column", "a[:5, None] - b", "for x in a:", "f(*a)"])
def test_no_shape_is_made_up(source):
    assert shapes_made_by(source) == []
