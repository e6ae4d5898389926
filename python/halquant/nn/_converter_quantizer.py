"""The module that rounds a weight as the converter would."""

from typing import Any

import torch
from torch import Tensor

from halquant._codes import global_scale
from halquant.nn._converter_schemes import ConverterScheme, served_dtype
from halquant.nn._layouts import Layout
from halquant.nn._rounder import Rounder
from halquant.nn._schemes import encode
from halquant.nn._sharded import is_distributed, replicated, whole


def _largest_magnitude(weight: Tensor) -> Tensor:
    weight = weight.detach()
    if is_distributed(weight):
        return whole(torch.linalg.vector_norm(weight, torch.inf)).float()
    low, high = weight.aminmax()
    return torch.maximum(-low, high).float()


class _StraightThrough(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(weight: Tensor, rounded: Tensor) -> Tensor:
        return rounded.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


class ConverterQuantizer(Rounder):
    """Rounds one weight with the converter's kernels, and lets its gradient straight through."""

    scheme: ConverterScheme
    # The other layers that share its global scale. A tuple does not make them its children.
    joined: tuple[Any, ...] = ()
    _joined_maximum: Tensor | None = None

    def __init__(self, scheme: ConverterScheme, layout: Layout, weight: Any) -> None:
        super().__init__(scheme.fitted_to([layout.in_features]), layout, weight)
        self.scheme.check_width(layout.in_features)
        self.register_buffer("settings", encode(self.scheme, weight.device))

    def _maxima_of_joined(self) -> list[Tensor]:
        if self._joined_maximum is not None:
            return [self._joined_maximum]
        return [_largest_magnitude(layer._stored("weight")) for layer in self.joined]

    def detach_from_joined(self) -> None:
        """Before their weights are overwritten."""
        if self.joined:
            self._joined_maximum = torch.stack(self._maxima_of_joined()).amax()

    def _global_scale(self, matrix: Tensor) -> Tensor:
        maxima = torch.stack([_largest_magnitude(matrix), *self._maxima_of_joined()])
        return global_scale(maxima.to(served_dtype(matrix.dtype)))

    def _round_checked(self, weight: Any) -> Tensor:
        if is_distributed(weight):  # A block may lie in two shards.
            mesh, gathered = weight.device_mesh, self._round_checked(weight.full_tensor())
            shards: Tensor = replicated(gathered, mesh).redistribute(mesh, weight.placements)
            return shards
        if weight.numel() == 0:
            return torch.clone(weight)
        layout = self.layout
        rows = layout.to_rows(weight.detach())
        matrices = rows.reshape(layout.count, layout.out_features, layout.in_features)
        if self.scheme.has_global_scale:
            parts = [self.scheme.round(one, self._global_scale(one)) for one in matrices.unbind()]
            rounded = parts[0] if len(parts) == 1 else torch.cat(parts)
        else:
            rounded = self.scheme.round(matrices).flatten(0, 1)
        result: Tensor = _StraightThrough.apply(weight, layout.from_rows(rounded))
        return result
