"""The operators' outputs without their values, for tracing.

The runtime describes the same outputs, but only for sizes that are numbers, and these may be
symbols. The arguments have passed `_checks`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from halquant._options import FLOATS, FORMATS, SCALE_LAYOUTS, WHOLE_ROW

_DTYPES = {ours: getattr(torch, theirs) for ours, theirs in (FLOATS | FORMATS).items()}


def ceil_div(size: int, divisor: int) -> int:
    return (size + divisor - 1) // divisor


def round_up_to_4(size: int) -> int:
    return ceil_div(size, 4) * 4


def _like(x: Tensor, dtype: str | None = None) -> Tensor:
    return x.new_empty(x.shape, dtype=x.dtype if dtype is None else _DTYPES[dtype])


def _scales(x: Tensor, block_rows: int, block_columns: int, layout: int) -> Tensor:
    def empty(*shape: int) -> Tensor:
        return x.new_empty(shape, dtype=torch.float32)

    is_plain = layout == SCALE_LAYOUTS["plain"]
    is_for_scaled_mm = layout == SCALE_LAYOUTS["scaled_mm"]
    if block_columns == WHOLE_ROW:
        return empty(*x.shape[:-1]) if is_plain else empty(*x.shape[:-1], 1)
    columns = ceil_div(x.shape[-1], block_columns)
    if block_rows > 1:
        rows = ceil_div(x.shape[-2], block_rows)
        return empty(*x.shape[:-2], rows, round_up_to_4(columns) if is_for_scaled_mm else columns)
    if is_plain or x.dim() == 1:
        return empty(*x.shape[:-1], columns)
    rows = x.shape[-2] if is_for_scaled_mm else round_up_to_4(x.shape[-2])
    strides = empty(*x.shape[:-2], columns, rows).mT.stride()
    return x.new_empty_strided((*x.shape[:-1], columns), strides, dtype=torch.float32)


def quantize(
    x: Tensor, format: str, block_rows: int, block_columns: int, *others: Any
) -> tuple[Tensor, Tensor]:
    return _like(x, format), _scales(x, block_rows, block_columns, layout=others[-1])


def quantize_into(*_: object) -> None:
    return None


def dequantize(codes: Tensor, *others: Any) -> Tensor:
    *_, dtype, _format = others
    return _like(codes, dtype)


def fp8_quant(x: Tensor) -> tuple[Tensor, Tensor]:
    codes, scales = quantize(x, "e4m3", 1, WHOLE_ROW, SCALE_LAYOUTS["plain"])
    return scales, codes


def fp8_quant_blockwise(
    x: Tensor,
    epsilon: float,
    input_transpose: bool,
    output_scale_transpose: bool,
    return_transpose_only: bool,
    using_pow2_scale: bool,
    using_ue8m0_scale: bool,
    block_rows: int,
    block_columns: int,
    output_type: str,
) -> list[Tensor]:
    def pair(matrix: Tensor) -> list[Tensor]:
        height, width = matrix.shape
        has_every_row = using_ue8m0_scale or block_rows == 1
        rows = height if has_every_row else ceil_div(height, block_rows)
        columns = ceil_div(width, block_columns * (4 if using_ue8m0_scale else 1))
        if output_scale_transpose:
            rows, columns = columns, round_up_to_4(rows) if has_every_row else rows
        dtype = torch.int32 if using_ue8m0_scale else torch.float32
        return [_like(matrix, output_type), x.new_empty((rows, columns), dtype=dtype)]

    return ([] if return_transpose_only else pair(x)) + (pair(x.T) if input_transpose else [])


def rms_norm_quant(x: Tensor, *others: Any) -> Tensor:
    return _like(x, dtype=others[-1])


def fake_quantize(x: Tensor, *_: object) -> Tensor:
    return _like(x)


def gradients(count: int) -> Callable[..., Tensor | tuple[Tensor, ...]]:
    """For a backward operator that gives the gradients of its first `count` inputs."""

    def fake(_g: Tensor, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        results = tuple(_like(tensor) for tensor in inputs[:count])
        return results if count > 1 else results[0]

    return fake
