"""The module that holds a weight's scales and offsets, and rounds the weight with them."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Parameter

from halquant.nn._layouts import Layout
from halquant.nn._rounder import Rounder
from halquant.nn._schemes import Scheme, encode
from halquant.nn._sharded import is_distributed, placed_like, replicated, round_shards, whole

# The scale of a quantizer that has not seen its weight. Every weight rounds to NaN with it.
_UNFITTED = math.inf


class Quantizer(Rounder):
    """Rounds one weight to the levels of `scheme`.

    An optimizer's steps are absolute, so it gets parameters that say how far the levels have moved
    from where they were fitted, in proportion to their size:

        scale  = fitted_scale * exp(asinh(relative_scale))
        offset = fitted_offset + relative_offset * fitted_scale * 2**(bits - 1)

    They start at 0, so weight decay pulls toward the fit, and a cast for mixed precision changes
    only the last bits of the move. `asinh` makes the tails polynomial: no finite step takes a scale
    to 0 or its gradient away. All four tensors are `[count, 1]` and stay float32.
    """

    fitted_scale: Tensor
    fitted_offset: Tensor | None
    relative_offset: Parameter | None
    scheme: Scheme
    _has_scales: bool

    def __init__(self, scheme: Scheme, layout: Layout, weight: Any) -> None:
        super().__init__(scheme, layout, weight)
        self.grid = layout.count, *scheme.grid(layout.out_features, layout.in_features)

        def zeros() -> Tensor:
            return torch.zeros(math.prod(self.grid), 1, dtype=torch.float32, device=weight.device)

        def learned() -> Parameter:
            values = zeros() if self._shards is None else replicated(zeros(), weight.device_mesh)
            return Parameter(values, requires_grad=weight.requires_grad)

        has_offset = scheme.has_offset
        self.relative_scale = learned()
        self.register_parameter("relative_offset", learned() if has_offset else None)
        self.register_buffer("fitted_scale", zeros())
        self.register_buffer("fitted_offset", zeros() if has_offset else None)
        self.register_buffer("settings", encode(scheme, weight.device))
        self.fit(weight)

    def levels(self) -> tuple[Tensor, Tensor | None]:
        """The scales and offsets, whole and in float32."""
        # A copy for the backward pass, since DDP writes to the buffers before every forward pass.
        fitted, move = whole(self.fitted_scale).clone(), self.relative_offset
        # In float64, so that the last bits of a device's exp do not show.
        scale = (fitted * whole(self.relative_scale).double().asinh().exp()).float()
        if move is None:
            return scale, None
        # Nor does a fused multiply-add, since alpha is a power of two.
        start, half_levels = whole(self.fitted_offset), self.scheme.half_levels
        return scale, torch.add(start, whole(move) * fitted, alpha=half_levels).float()

    def round(self, weight: Any) -> Tensor:
        """Calls the module, but outside a step does not set off the hooks of an FSDP group."""
        learned: Any = self.relative_scale
        if isinstance(learned, torch.fx.Proxy):  # As one node, or the buffers would be folded in.
            tracer: Any = learned.tracer
            node: Tensor = tracer.create_proxy(
                "call_module", tracer.path_of_module(self), (weight,), {}
            )
            return node
        both_are_sharded = is_distributed(weight) and is_distributed(learned)
        is_at_rest = both_are_sharded and weight.device_mesh == learned.device_mesh
        return self.forward(weight) if is_at_rest else self(weight)

    def forward(self, weight: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and not self.is_ready_for(weight):
            raise RuntimeError(
                "this layer was swapped on the meta device, so its scales are not fitted; load "
                "them, or load the weights and then call halquant.nn.reset_quantizers(model)"
            )
        return super().forward(weight)

    def _round_checked(self, weight: Any) -> Tensor:
        if is_distributed(weight):
            return round_shards(self._round_plain, self.layout, self.grid, weight, *self.levels())
        return self._round_plain(self.layout, weight, *self.levels())

    def _round_plain(
        self, layout: Layout, weight: Tensor, scale: Tensor, offset: Tensor | None
    ) -> Tensor:
        if weight.numel() == 0:  # The process with an empty shard joins the backward pass too.
            return weight + (scale if offset is None else scale + offset).sum().to(weight.dtype)
        return layout.from_rows(self.scheme.round(layout.to_rows(weight), scale, offset))

    def is_ready_for(self, weight: Tensor) -> bool:
        """Whether it has scales. Looking would wait for the GPU, so it stops once it saw them."""
        if self._has_scales or weight.is_meta:
            return True
        scale = self.fitted_scale
        self._has_scales = not scale.is_meta and not bool((whole(scale) == _UNFITTED).all())
        return self._has_scales

    @torch.no_grad()
    def fit(self, weight: Tensor) -> None:
        """Starts again from the finest levels that clip nothing of `weight`."""
        self._check_shape(weight)
        self._has_scales = not weight.is_meta
        if weight.is_meta:
            return
        if self.fitted_scale.is_meta:
            self.to_empty(device=weight.device)
        if weight.numel() == 0:
            self._restart(torch.ones_like(whole(self.fitted_scale)), self.fitted_offset)
            return
        blocks = self.layout.to_rows(whole(weight)).reshape(len(self.fitted_scale), -1)
        low, high = blocks.aminmax(dim=1, keepdim=True)
        self._restart(*self.scheme.fit(low.float(), high.float(), self.layout.in_features))

    def rebase(self) -> None:
        """Moves what was learned into the fitted tensors. The levels stay as they are."""
        with torch.no_grad():
            self._restart(*self.levels())

    def _restart(self, scale: Tensor, offset: Tensor | None) -> None:
        for name, values in self.state_at(scale, offset).items():
            getattr(self, name).detach().copy_(values)

    def state_at(self, scale: Tensor, offset: Tensor | None) -> dict[str, Tensor]:
        """The state dict that it would have if it had been fitted to these levels."""
        state = {
            "relative_scale": torch.zeros_like(scale),
            "fitted_scale": scale,
            "settings": encode(self.scheme, scale.device),
        }
        if offset is not None:
            state |= {"relative_offset": torch.zeros_like(offset), "fitted_offset": offset}
        return {name: placed_like(getattr(self, name), values) for name, values in state.items()}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._has_scales = self._has_scales and not self.fitted_scale.is_meta
        return self

    def _clear(self) -> None:
        scale = torch.full(self.fitted_scale.shape, _UNFITTED, device=self.fitted_scale.device)
        self._restart(scale, None if self.fitted_offset is None else torch.zeros_like(scale))
