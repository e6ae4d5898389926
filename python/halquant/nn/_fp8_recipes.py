"""How the operands of a layer's three products become FP8, and how they are multiplied."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import ScalingType, scaled_mm

from halquant._codes import Block, Rule, dequantize, quantize, quantize_with_transpose

MULTIPLE = 16  # Of every size of a product.


class Operand(NamedTuple):
    """A matrix whose rows run along the dimension that a product sums over."""

    codes: Tensor
    scales: Tensor


@dataclass(frozen=True)
class Cast:
    block: Block
    rule: Rule
    format: str = "e4m3"

    def __call__(self, x: Tensor) -> Operand:
        return Operand(*quantize(x, self.format, self.block, self.rule, scale_layout="scaled_mm"))

    def to_operands(
        self, x: Tensor, direct: bool, transposed: bool
    ) -> tuple[Operand | None, Operand | None]:
        """Those of `x` and of `x.T` that are wanted."""
        if not (direct and transposed):
            return self(x) if direct else None, self(x.T) if transposed else None
        codes, scales, codes_t, scales_t = quantize_with_transpose(
            x, self.format, self.block, self.rule, scale_layout="scaled_mm"
        )
        return Operand(codes, scales), Operand(codes_t, scales_t)


@dataclass(frozen=True)
class Recipe:
    input: Cast
    weight: Cast
    gradient: Cast


# The weights' casts by block and by row are those of the converter's `fp8-block` and `fp8-row`.
# Under one scale, gradients need the range of e5m2.
RECIPES = {
    "block": Recipe(
        Cast((1, 128), "multiply"), Cast((128, 128), "multiply"), Cast((1, 128), "multiply")
    ),
    "row": Recipe(Cast("row", "multiply"), Cast("row", "divide"), Cast("row", "multiply")),
    "tensor": Recipe(
        Cast("tensor", "multiply"),
        Cast("tensor", "multiply"),
        Cast("tensor", "multiply", "e5m2"),
    ),
}


_SCALING: dict[Block, Any] = {
    (1, 128): ScalingType.BlockWise1x128,
    (128, 128): ScalingType.BlockWise128x128,
    "row": ScalingType.RowWise,
    "tensor": ScalingType.TensorWise,
}


# An operator, since torch.compile cannot trace scaled_mm in every version of PyTorch.
@torch.library.custom_op("halquant::fp8_product", mutates_args=())
def product(
    left: Tensor,
    left_scales: Tensor,
    right: Tensor,
    right_scales: Tensor,
    recipe: str,
    by_weight: bool,
    dtype: torch.dtype,
    is_forward: bool,
) -> Tensor:
    """`left @ right.T`. In the forward pass a GPU may add with fewer bits, as in serving."""
    casts = RECIPES[recipe]
    left_block, right_block = casts.input.block, (casts.weight if by_weight else casts.input).block
    if left.is_cpu:
        a = dequantize(left, left_scales, left_block, torch.float32)
        b = dequantize(right, right_scales, right_block, torch.float32)
        with torch.autocast("cpu", enabled=False):
            return (a @ b.T).to(dtype)
    result = scaled_mm(
        left,
        right.T,
        left_scales,
        _SCALING[left_block],
        right_scales.T if right_block in ("row", (128, 128)) else right_scales,
        _SCALING[right_block],
        output_dtype=torch.bfloat16 if recipe == "row" else dtype,  # It has nothing wider by row.
        use_fast_accum=is_forward and recipe != "block",
    )
    return result.to(dtype)


@product.register_fake
def _(left: Tensor, _scales: Tensor, right: Tensor, *rest: Any) -> Tensor:
    return left.new_empty(left.shape[0], right.shape[0], dtype=rest[3])
