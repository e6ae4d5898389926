"""The forms of codes and scales, by format, block and layout."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from halquant._description import ONE, UNCUT, Dim, Form, are_numbers, require_rank
from halquant._options import (
    DTYPES,
    SCALE_LAYOUTS,
    SWIZZLE_TILE,
    WHOLE_ROW,
    WHOLE_TENSOR,
    Block,
    Format,
)

PLAIN, SCALED_MM, SWIZZLED = (SCALE_LAYOUTS[name] for name in ("plain", "scaled_mm", "swizzled"))
# Four ue8m0 bytes make an int32.
SCALES_PER_WORD = 4


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, DTYPES[name])
    return dtype


def codes(values: Sequence[Dim], format: Format) -> Form:
    dims = [*values[:-1], *(last.blocks(format.codes_per_element) for last in values[-1:])]
    return Form(dims, torch_dtype(format.codes))


def written(name: str, values: Sequence[Dim], block: Block, layout: int) -> Form:
    """The scales that `quantize` allocates for the tensor `name`."""
    if block == WHOLE_TENSOR:
        return Form([ONE])
    require_rank(name, len(values), 2 if block[0] > 1 else 1)
    *leading, last = values
    if block == WHOLE_ROW:
        return Form(leading if layout == PLAIN else [*leading, ONE])
    across = last.blocks(block[1])
    if layout == SWIZZLED:
        *batch, down = leading or [ONE]
        # Only a band of whole tiles is a slice of the bytes.
        return Form([*batch, down.padded(SWIZZLE_TILE[0]), across.padded(SWIZZLE_TILE[1]).uncut()])
    if not leading:
        return Form([across])
    batch, down = leading[:-1], leading[-1].blocks(block[0])
    if block[0] > 1:
        return Form([*batch, down, across.padded(4) if layout == SCALED_MM else across])
    stride = None if layout == PLAIN else (down if layout == SCALED_MM else down.padded(4)).size
    return Form([*batch, down, across], column_stride=stride)


def readable(codes: Sequence[Dim], format: Format, block: Block, layout: int) -> list[Form]:
    """The scales that `dequantize` takes. The block counts elements of `codes`."""
    exact = written("codes", codes, block, SWIZZLED if layout == SWIZZLED else PLAIN)
    if format.scales != "f32" or block == WHOLE_TENSOR:
        return [exact]
    if block == WHOLE_ROW or block[0] > 1 or len(codes) == 1:
        return [exact, written("codes", codes, block, SCALED_MM)]
    *batch, down, across = exact.dims
    return [exact, Form([*batch, down.padded(4), across])]


def writable(
    values: Sequence[Dim], format: Format, block: Block, layout: int, given: Tensor
) -> list[Form]:
    """The scales that `quantize` takes in `out`."""
    exact = written("x", values, block, SWIZZLED if layout == SWIZZLED else PLAIN)
    if format.scales != "f32" or block == WHOLE_TENSOR:
        return [exact]
    if block == WHOLE_ROW:
        return [exact, written("x", values, block, SCALED_MM)]
    pairs = list(zip(exact.dims[-2:], given.shape[-2:], strict=False))
    if any(are_numbers(dim.size, size) and size < dim.size for dim, size in pairs):
        return [exact]
    larger = [replace(dim, size=size, unit=UNCUT) for dim, size in pairs]
    return [exact, Form([*exact.dims[:-2], *larger])] if given.dim() == len(values) else [exact]
