"""What the tests of halquant.nn share."""

import pytest
import torch
from torch import nn

from halquant.nn import PerChannel, PerGroup, PerTensor, QATLinear, Quantizer

SCHEMES = [PerTensor(4), PerChannel(3), PerGroup(2, group_size=32), PerGroup(8, group_size=16)]
every_scheme = pytest.mark.parametrize("scheme", SCHEMES, ids=repr)


class Experts(nn.Module):
    def __init__(self, is_transposed):
        super().__init__()
        self.is_transposed = is_transposed
        self.up = nn.Parameter(torch.randn((3, 64, 32) if is_transposed else (3, 32, 64)) / 8)

    def forward(self, x):
        return sum(x @ (self.up[i] if self.is_transposed else self.up[i].T) for i in range(3))


def layer_of(weight, scheme):
    linear = nn.Linear(*weight.shape[::-1], bias=False)
    linear.weight = nn.Parameter(weight.clone())
    return QATLinear.from_linear(linear, scheme)


def learned(model):
    quantizers = [module for module in model.modules() if isinstance(module, Quantizer)]
    return [parameter for quantizer in quantizers for parameter in quantizer.parameters()]


def as_if_trained(model):
    """Moves the scales and offsets, so that fitting them again would show."""
    for parameter in learned(model):
        parameter.data.normal_(0, 0.1)
    return model


def same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)
