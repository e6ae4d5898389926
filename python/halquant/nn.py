"""Quantization-aware training in PyTorch: a linear layer that learns its quantizer."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import torch
from torch import Tensor

from halquant._options import integer, real
from halquant._qat import (
    qat_asymmetric_per_group,
    qat_symmetric_per_channel,
    qat_symmetric_per_tensor,
)

__all__ = ["PerChannel", "PerGroup", "PerTensor", "QATLinear", "Scheme", "swap_linears"]


@dataclass(frozen=True)
class _Levels:
    bits: int = 8
    _: KW_ONLY
    eps: float = 1e-4

    def __post_init__(self) -> None:
        if not 2 <= integer("bits", self.bits) <= 8:
            raise ValueError(f"bits is {self.bits}; it must be from 2 to 8")
        if not real("eps", self.eps) > 0:
            raise ValueError(f"eps is {self.eps}; it must be positive")


@dataclass(frozen=True)
class PerTensor(_Levels):
    """Signed integers of `bits` bits, times one scale that counts as at least `eps`."""


@dataclass(frozen=True)
class PerChannel(_Levels):
    """As `PerTensor`, with a scale for each output feature."""


@dataclass(frozen=True)
class PerGroup(_Levels):
    """LSQ+, with a scale and an offset for each `group_size` input features of an output."""

    bits: int = 4
    _: KW_ONLY
    group_size: int = 128
    clip_val: float = 0.99

    def __post_init__(self) -> None:
        super().__post_init__()
        if integer("group_size", self.group_size) < 1:
            raise ValueError(f"group_size is {self.group_size}; it must be positive")
        if not real("clip_val", self.clip_val) > 0:
            raise ValueError(f"clip_val is {self.clip_val}; it must be positive")


Scheme = PerTensor | PerChannel | PerGroup


def _count_scales(scheme: Scheme, in_features: int, out_features: int) -> int:
    if isinstance(scheme, PerTensor):
        return 1
    if isinstance(scheme, PerChannel):
        return out_features
    if not isinstance(scheme, PerGroup):
        raise TypeError(f"scheme is {scheme!r}; it must be a PerTensor, PerChannel or PerGroup")
    if in_features % scheme.group_size != 0:
        raise ValueError(
            f"group_size is {scheme.group_size}; it must divide in_features, {in_features}"
        )
    return out_features * (in_features // scheme.group_size)


def _gathered(parameter: Tensor) -> Tensor:
    """FSDP2 shards a weight and its scales each by itself, so their shards need not line up."""
    return parameter.full_tensor() if hasattr(parameter, "full_tensor") else parameter


def _assign(parameter: Any, whole: Tensor) -> None:
    if hasattr(parameter, "full_tensor"):
        from torch.distributed.tensor import distribute_tensor

        mesh, placements = parameter.device_mesh, parameter.placements
        whole = distribute_tensor(whole, mesh, placements, src_data_rank=None)
    parameter.copy_(whole)


class QATLinear(torch.nn.Linear):
    """A linear layer whose weight is rounded to the levels of `scheme` in every forward pass.

    Attributes:
        scale: The learned steps, `[count, 1]`, in the dtype of the weight.
        offset: The learned centres of a `PerGroup` scheme, in that shape. Otherwise None.
    """

    offset: torch.nn.Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        scheme: Scheme,
    ) -> None:
        count = _count_scales(scheme, in_features, out_features)
        super().__init__(in_features, out_features, bias, device, dtype)
        self.scheme = scheme
        self._make_quantizer(count)

    @classmethod
    def from_linear(cls, linear: torch.nn.Linear, scheme: Scheme) -> Self:
        """A layer with the very parameters of `linear`, so that tied weights stay tied."""
        layer = cls(linear.in_features, linear.out_features, device="meta", scheme=scheme)
        layer.weight, layer.bias = linear.weight, linear.bias
        layer._make_quantizer(len(layer.scale))
        return layer.train(linear.training)

    def _make_quantizer(self, count: int) -> None:
        def learned() -> torch.nn.Parameter:
            return torch.nn.Parameter(self.weight.new_empty(count, 1))

        self.scale = learned()
        self.register_parameter("offset", learned() if isinstance(self.scheme, PerGroup) else None)
        self.reset_quantizer()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if hasattr(self, "scale"):  # Linear's constructor calls this before there is one.
            self.reset_quantizer()

    @torch.no_grad()
    def reset_quantizer(self) -> None:
        """Fits the levels to the range of the present weights, so that none of them is clipped.

        On a sharded layer, every process must call this.
        """
        scheme = self.scheme
        if self.weight.numel() == 0:
            self.scale.fill_(1)
            return
        blocks = _gathered(self.weight).reshape(len(self.scale), -1)
        low, high = blocks.amin(1, keepdim=True).float(), blocks.amax(1, keepdim=True).float()
        half_levels = 2 ** (scheme.bits - 1)
        if isinstance(scheme, PerGroup) and self.offset is not None:
            _assign(self.offset, (high + low) / 2)
            scale = (high - low) / 2 / min(half_levels - 0.5, half_levels * scheme.clip_val)
        else:
            scale = torch.maximum(high / (half_levels - 1), -low / half_levels)
        # A scale at or below eps would never get a gradient.
        _assign(self.scale, scale.clamp(min=2 * scheme.eps))

    def quantized_weight(self) -> Tensor:
        """The rounded weight that the forward pass uses."""
        scheme = self.scheme
        if isinstance(scheme, PerGroup) and self.offset is not None:
            options = scheme.group_size, scheme.bits, scheme.eps, scheme.clip_val
            return qat_asymmetric_per_group(self.weight, self.scale, self.offset, *options)
        is_per_tensor = isinstance(scheme, PerTensor)
        operator = qat_symmetric_per_tensor if is_per_tensor else qat_symmetric_per_channel
        half_levels = 2.0 ** (scheme.bits - 1)
        return operator(self.weight, self.scale, scheme.eps, -half_levels, half_levels - 1)

    def forward(self, input: Tensor) -> Tensor:
        return torch.nn.functional.linear(input, self.quantized_weight(), self.bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, scheme={self.scheme}"


def swap_linears(
    model: torch.nn.Module,
    scheme: Scheme,
    *,
    include: Callable[[str, torch.nn.Linear], bool] | None = None,
) -> list[str]:
    """Replaces the `torch.nn.Linear` layers inside `model` with `QATLinear` layers, in place.

    Subclasses of `Linear` are left alone, since they may compute something else. Call this before
    making the optimizer, and before wrapping the model for distributed training. After an error
    the model is unchanged.

    Args:
        model: The model, with its weights loaded.
        scheme: How to quantize.
        include: Is given each layer's qualified name and the layer, and says whether to swap it.

    Returns:
        The names of the layers that were swapped.
    """
    if isinstance(model, torch.nn.Linear):
        raise TypeError("model is itself a Linear; use QATLinear.from_linear")
    chosen = {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if type(module) is torch.nn.Linear and (include is None or include(name, module))
    }
    replacements: dict[torch.nn.Linear, QATLinear] = {}  # A shared layer stays shared.
    for name, linear in chosen.items():
        try:
            if linear not in replacements:
                replacements[linear] = QATLinear.from_linear(linear, scheme)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    for name, linear in chosen.items():
        model.set_submodule(name, replacements[linear])
    return list(chosen)
