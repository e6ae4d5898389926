"""The converter's schemes as a forward pass: the values that a loader makes of its codes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from halquant._codes import dequantize, quantize
from halquant._options import integer

# The arguments of `quantize`, and what a row's length must be a multiple of.
_ARITHMETIC: dict[str, tuple[str, Any, Any, int]] = {
    "fp8-block": ("e4m3", (128, 128), "multiply", 1),
    "fp8-row": ("e4m3", None, None, 1),
    "int8": ("int8", None, None, 1),
    "int4": ("int4", None, None, 32),
    "nvfp4": ("nvfp4", None, None, 16),
    "mxfp4": ("mxfp4", None, None, 32),
    "mxfp8": ("mxfp8", None, None, 32),
}
INT4_GROUPS = (128, 64, 32)


def served_dtype(dtype: torch.dtype) -> torch.dtype:
    """Float32 weights are the masters of a model that computes, and is served, in bfloat16."""
    return torch.bfloat16 if dtype == torch.float32 else dtype


@dataclass(frozen=True)
class ConverterScheme:
    """One of the schemes of `halquant quantize`. Its scales follow the weights; none is learned."""

    name: str
    group_size: int | None = None

    def __post_init__(self) -> None:
        if self.name not in _ARITHMETIC:
            raise ValueError(f"scheme is {self.name!r}; its names are {', '.join(_ARITHMETIC)}")
        if self.group_size is None:
            return
        groups = INT4_GROUPS if self.name == "int4" else (self._multiple,)
        if integer("group_size", self.group_size) not in groups or groups == (1,):
            having = "no groups" if groups == (1,) else f"groups of {' or '.join(map(str, groups))}"
            raise ValueError(f"group_size is {self.group_size}; {self.name} has {having}")

    @property
    def _multiple(self) -> int:
        return _ARITHMETIC[self.name][3]

    @property
    def has_global_scale(self) -> bool:
        return self.name == "nvfp4"

    def fitted_to(self, widths: list[int]) -> "ConverterScheme":
        """With int4's group chosen as the converter does, and no other's."""
        if self.name != "int4":
            return ConverterScheme(self.name)
        fitting = (group for group in INT4_GROUPS if all(width % group == 0 for width in widths))
        return ConverterScheme(self.name, self.group_size or next(fitting, self._multiple))

    def check_width(self, in_features: int) -> None:
        if in_features % (group := self.group_size or self._multiple) != 0:
            raise ValueError(
                f"{self.name}'s group of {group} must divide in_features, {in_features}"
            )

    def round(self, matrices: Tensor, global_scale: Tensor | None = None) -> Tensor:
        """Float32 is narrowed first, so that mixed precision changes no code."""
        format, block, rule, multiple = _ARITHMETIC[self.name]
        if self.name == "int4":
            block = 1, self.group_size
        narrow = matrices.to(served_dtype(matrices.dtype))
        codes, scales = quantize(narrow, format, block, rule, global_scale=global_scale)
        # With scales of 16 bits or fewer, loaders multiply in 16 bits.
        dtype = matrices.dtype if multiple == 1 else narrow.dtype
        values = dequantize(codes, scales, block, dtype, format=format, global_scale=global_scale)
        return values.to(matrices.dtype)
