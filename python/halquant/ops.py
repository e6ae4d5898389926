"""Registers `torch.ops.halquant`, the operators that halquant's functions become in a graph.

The functions import this when they first get a tensor. Import it yourself only to load a saved
graph that holds the operators.
"""

# Each operator has its schema here, and the forms of its tensors. Saved graphs hold the schemas, so
# a new argument goes last and has a default.

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from halquant import _native, _scales
from halquant._autograd import affine_tangent, qat_tangent, snapshot
from halquant._description import (
    ONE,
    UNCUT,
    Arguments,
    Describe,
    Description,
    Dim,
    Form,
    are_numbers,
    require_rank,
)
from halquant._options import DEFAULT_BLOCK, FORMATS, WHOLE_ROW, WHOLE_TENSOR, Block, spelling
from halquant._registry import Decorator, define_without_derivative, with_twin, without_derivative
from halquant._scales import SCALES_PER_WORD, torch_dtype

__all__: list[str] = []

_BLOCK = "int block_rows, int block_columns"
_QUANTIZATION = (
    f"str format, {_BLOCK}, int rule, float amax_floor, float? scale_max, int scale_layout=0, "
    "Tensor? scale=None, Tensor? global_scale=None, Tensor? counts=None"
)
_OUT = "Tensor(a!) codes, Tensor(b!) scales"
_RANGE = "int quant_min, int quant_max"
_SYMMETRIC = "Tensor weight, Tensor scale, float eps, float min_v, float max_v"


def _quantizer(*parameters: str) -> Decorator:
    """For an operator that takes x, `parameters` and then all the options of `quantize`.

    Also defines `name_into`, which writes codes and scales that it is given.
    """

    def define(describe: Describe) -> None:
        name, rest = describe.__name__, ", ".join([*parameters, _QUANTIZATION])
        define_without_derivative(name, name, f"Tensor x, {rest}", "(Tensor, Tensor)", describe)
        define_without_derivative(f"{name}_into", name, f"Tensor x, {_OUT}, {rest}", "()", describe)

    return define


def _numbers(call: Arguments, *names: str) -> dict[str, list[Form]]:
    """Tensors of one element, in any rank."""
    return {name: [Form([ONE] * call[name].dim())] for name in names if call[name] is not None}


def _block(call: Arguments, default: Block) -> Block:
    block = call["block_rows"], call["block_columns"]
    return default if block == DEFAULT_BLOCK else block


def _whole(dims: Sequence[Dim]) -> dict[int, int]:
    return {dim.along: UNCUT for dim in dims if dim.along is not None}


def _quantized(values: list[Dim], dtype: torch.dtype, call: Arguments) -> Description:
    """The end of an operator that quantizes values of these dimensions and this dtype."""
    format, layout = FORMATS[call["format"]], call["scale_layout"]
    is_measured = call["scale"] is None
    block = _block(call, format.default_block if is_measured else WHOLE_TENSOR)
    if values and are_numbers(width := values[-1].size) and width % format.codes_per_element:
        found = f"x has {width} columns" if width == call["x"].shape[-1] else f"x has {width} gates"
        raise ValueError(f"{found}; for {call['format']} their number must be even")
    codes, tensors = _scales.codes(values, format), _numbers(call, "scale", "global_scale")
    reduced = {WHOLE_ROW: values[-1:], WHOLE_TENSOR: values if is_measured else []}.get(block, [])
    if call["counts"] is not None:
        tensors["counts"] = [Form(values[:1])]
        reduced = [*reduced, *values[1:2]]  # A count starts at the first row of all.
    if "scales" in call:
        scales = _scales.writable(values, format, block, layout, call["scales"])
        return Description([], tensors | {"codes": [codes], "scales": scales}, _whole(reduced))
    dtype = torch_dtype(format.scales) if format.scales else dtype
    results = [codes, replace(_scales.written("x", values, block, layout), dtype=dtype)]
    return Description(results, tensors, _whole(reduced))


def _quantize_with_largest(largest: Tensor, call: Arguments) -> Sequence[Tensor]:
    """Not every rule can be given its scale, but each finds it among the values."""
    x, options = call["x"], {n: v for n, v in call.items() if n not in ("x", "codes", "scales")}
    codes, scales = torch.ops.halquant.quantize(torch.cat([x.flatten(), largest]), **options)
    return codes[:-1].view(x.shape), scales


@_quantizer()
def quantize(x: list[Dim], call: Arguments) -> Description:
    description = _quantized(x, call["x"].dtype, call)
    if _block(call, DEFAULT_BLOCK) == WHOLE_TENSOR and call["scale"] is None:
        return replace(description, with_largest=_quantize_with_largest)
    return description


def _both_ways_with_largest(largest: Tensor, call: Arguments) -> Sequence[Tensor]:
    codes, scales = _quantize_with_largest(largest, call)
    return codes, scales, codes.mT.clone(memory_format=torch.contiguous_format), scales.clone()


@without_derivative(f"Tensor x, {_QUANTIZATION}", "(Tensor, Tensor, Tensor, Tensor)")
def quantize_with_transpose(x: list[Dim], call: Arguments) -> Description:
    require_rank("x", len(x), 2)
    direct = _quantized(x, call["x"].dtype, call)
    transposed = _quantized([*x[:-2], x[-1], x[-2]], call["x"].dtype, call)
    units = {**direct.units, **transposed.units}
    description = Description([*direct.results, *transposed.results], units=units)
    if _block(call, DEFAULT_BLOCK) == WHOLE_TENSOR:
        return replace(description, with_largest=_both_ways_with_largest)
    return description


def _quantize_rms_norm(x: list[Dim], call: Arguments, returns_norm: bool = False) -> Description:
    require_rank("x", len(x), 1)
    dtype = call["x"].dtype
    quantized = _quantized(x, dtype, call)
    return Description(
        [*quantized.results, Form(x, dtype)] if returns_norm else quantized.results,
        {**quantized.tensors, "gamma": [Form(x[-1:])]},
        {**quantized.units, **_whole(x[-1:])},
    )


# One function is five operators, since a schema says for all calls whether they write an argument,
# and PyTorch compiles one that does only if it has a fixed number of results.
_RESIDUAL = "Tensor x, Tensor gamma, Tensor(a!) residual"
for _name, _tensors, _results in [
    ("quantize_rms_norm", "Tensor x, Tensor gamma", 2),
    ("quantize_rms_norm_with_norm", "Tensor x, Tensor gamma", 3),
    ("quantize_add_rms_norm", _RESIDUAL, 2),
    ("quantize_add_rms_norm_with_norm", _RESIDUAL, 3),
    (
        "quantize_rms_norm_into",
        f"Tensor x, {_OUT}, Tensor(c!)? y, Tensor gamma, Tensor(d!)? residual",
        0,
    ),
]:
    define_without_derivative(
        _name,
        "quantize_rms_norm",
        f"{_tensors}, float epsilon, float gamma_offset, {_QUANTIZATION}",
        f"({', '.join(['Tensor'] * _results)})",
        partial(_quantize_rms_norm, returns_norm=_results == 3),
    )


@_quantizer("float? limit")
def quantize_swiglu(x: list[Dim], call: Arguments) -> Description:
    require_rank("x", len(x), 1)
    if are_numbers(width := x[-1].size) and width % 2:
        raise ValueError(f"x has {width} columns; it must have as many ups as gates")
    quantized = _quantized([*x[:-1], replace(x[-1], size=width // 2)], call["x"].dtype, call)
    return replace(quantized, units={**quantized.units, **_whole(x[-1:])})


@without_derivative("Tensor x", "Tensor")
def global_scale(x: list[Dim], _call: Arguments) -> Description:
    return Description(
        [Form([ONE], torch.float32)],
        units=_whole(x),
        with_largest=lambda largest, _: [torch.ops.halquant.global_scale(largest)],
    )


@without_derivative(
    f"Tensor codes, Tensor scales, {_BLOCK}, str dtype, str? format, int scale_layout=0, "
    "Tensor? global_scale=None",
    "Tensor",
)
def dequantize(codes: list[Dim], call: Arguments) -> Description:
    dtypes = spelling(call["codes"].dtype), spelling(call["scales"].dtype)
    # Dtypes that tell no format are refused by the runtime, or are FP8 with packed scales.
    format = FORMATS[call["format"] or _native.format_of(*dtypes) or "e4m3"]
    rows, columns = block = _block(call, format.default_block)
    if block not in (WHOLE_ROW, WHOLE_TENSOR):
        columns *= SCALES_PER_WORD if call["scales"].dtype == torch.int32 else 1
        block = rows, max(columns // format.codes_per_element, 1)
    scales = _scales.readable(codes, format, block, call["scale_layout"])
    y = [*codes[:-1], *(last.times(format.codes_per_element) for last in codes[-1:])]
    tensors = {"scales": scales} | _numbers(call, "global_scale")
    return Description([Form(y, torch_dtype(call["dtype"]))], tensors)


@without_derivative("Tensor x", "(Tensor, Tensor)")
def fp8_quant(x: list[Dim], _call: Arguments) -> Description:
    results = [Form(x[:-1], torch.float32), Form(x, torch.float8_e4m3fn)]
    return Description(results, units=_whole(x[-1:]))


@without_derivative(
    "Tensor x, float epsilon, bool input_transpose, bool output_scale_transpose, "
    "bool return_transpose_only, bool using_pow2_scale, bool using_ue8m0_scale, "
    f"{_BLOCK}, str output_type",
    "Tensor[]",
    takes_matrix=True,
)
def fp8_quant_blockwise(x: list[Dim], call: Arguments) -> Description:
    height, is_packed = call["block_rows"], call["using_ue8m0_scale"]

    def pair(rows: Dim, columns: Dim) -> list[Form]:
        has_every_row = is_packed or height == 1
        down = rows if has_every_row else rows.blocks(height)
        across = columns.blocks(call["block_columns"] * (SCALES_PER_WORD if is_packed else 1))
        scales = [down, across]
        if call["output_scale_transpose"]:
            scales = [across, down.padded(4) if has_every_row else down]
        codes = Form([rows, columns], torch_dtype(call["output_type"]))
        return [codes, Form(scales, torch.int32 if is_packed else torch.float32)]

    results = [] if call["return_transpose_only"] else pair(*x)
    results += pair(*reversed(x)) if call["input_transpose"] else []
    return Description(results, units={0: height, 1: height} if height > 1 else {})


@without_derivative(
    "Tensor x, Tensor gamma, Tensor? beta, Tensor scale, Tensor offset, float epsilon, str format",
    "Tensor",
)
def rms_norm_quant(x: list[Dim], call: Arguments) -> Description:
    per_column = [Form(x[-1:]), Form([ONE, *x[-1:]])]
    tensors = {"gamma": per_column, "beta": per_column} | _numbers(call, "scale", "offset")
    return Description([Form(x, torch_dtype(call["format"]))], tensors, _whole(x[-1:]))


@with_twin(
    f"Tensor x, Tensor scale, Tensor zero_point, int axis, {_RANGE}",
    ["x"],
    affine_tangent,
    snapshot,
)
def fake_quantize_per_channel_affine(x: list[Dim], call: Arguments) -> Description:
    axis, rank = call["axis"], len(x)
    require_rank("x", rank, 1)
    if not -rank <= axis < rank:
        raise ValueError(f"axis is {axis}; it must be from {-rank} to {rank - 1}")
    return Description([Form(x)], dict.fromkeys(["scale", "zero_point"], (Form([x[axis]]),)))


@with_twin(
    f"Tensor x, float scale, float zero_point, bool zero_point_is_integer, {_RANGE}",
    ["x"],
    affine_tangent,
    snapshot,
)
def fake_quantize_per_tensor_affine(x: list[Dim], _call: Arguments) -> Description:
    return Description([Form(x)])


@with_twin(_SYMMETRIC, ["weight", "scale"], qat_tangent, takes_matrix=True)
def qat_symmetric_per_channel(weight: list[Dim], _call: Arguments) -> Description:
    return Description([Form(weight)], {"scale": [Form([weight[0], ONE])]})


@with_twin(_SYMMETRIC, ["weight", "scale"], qat_tangent, takes_matrix=True)
def qat_symmetric_per_tensor(weight: list[Dim], _call: Arguments) -> Description:
    return Description([Form(weight)], {"scale": [Form([ONE, ONE])]})


@with_twin(
    "Tensor weight, Tensor scale, Tensor offset, int group_size, int bit, float eps, "
    "float clip_val",
    ["weight", "scale", "offset"],
    qat_tangent,
    takes_matrix=True,
)
def qat_asymmetric_per_group(weight: list[Dim], call: Arguments) -> Description:
    (rows, columns), size = weight, call["group_size"]
    if size < 1:
        raise ValueError(f"group_size is {size}; it must be positive")
    if are_numbers(columns.size) and columns.size % size != 0:
        raise ValueError(
            f"group_size is {size}; it must divide the length of a row of weight, {columns.size}"
        )
    per_group = [Form([rows, columns.blocks(size)], is_flat=True)]
    return Description([Form(weight)], {"scale": per_group, "offset": per_group})
