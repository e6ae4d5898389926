"""Keeps `torch.compile` from making a graph for each scale of the per-tensor affine operator.

A custom operator's numbers are constants of the graph. One that has changed between calls is a
symbol while it is traced, and stays one if only tensor arithmetic uses it.
"""

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value


def as_one_channel(
    x: Tensor, scale: float, zero_point: float, quant_min: int, quant_max: int
) -> tuple[Tensor, Tensor] | None:
    """The two numbers as the per-channel operator takes them for `x[None]`, if that is needed."""
    if (has_static_value(scale) and has_static_value(zero_point)) or x.dim() >= 8:
        return None
    # A GPU would not refuse this in a tensor.
    if not (max(quant_min, -(2**31)) <= zero_point <= min(quant_max, 2**31 - 1)):
        return None
    one = torch.ones(1, dtype=torch.float32, device=x.device)
    if isinstance(zero_point, float):
        return one * scale, one * zero_point
    return one * scale, torch.full((1,), zero_point, dtype=torch.int32, device=x.device)
