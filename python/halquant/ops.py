"""Registers `torch.ops.halquant`, the operators that halquant's functions become in a graph.

The functions import this when they first get a tensor. Import it yourself only to load a saved
graph that holds the operators.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from halquant import _fakes, _native

__all__: list[str] = []

_library = torch.library.Library("halquant", "DEF")


def _define(name: str, arguments: str, results: str, fake: Callable[..., object]) -> None:
    _library.define(f"{name}({arguments}) -> {results}", tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, getattr(_native, name), "CompositeExplicitAutograd")
    torch.library.register_fake(f"halquant::{name}", fake, lib=_library)


def _define_without_gradient(
    name: str, arguments: str, results: str, fake: Callable[..., object]
) -> None:
    _define(name, arguments, results, fake)
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")


def _define_with_twin(name: str, tensors: list[str], options: str, gradients: int) -> None:
    """Also defines `name_backward`, which gives the gradients of the first few of `tensors`."""
    arguments = ", ".join([*(f"Tensor {tensor}" for tensor in tensors), options])
    _define(name, arguments, "Tensor", _fakes.fake_quantize)
    _define_without_gradient(
        f"{name}_backward",
        f"Tensor g, {arguments}",
        f"({', '.join(['Tensor'] * gradients)})",
        _fakes.gradients(gradients),
    )
    twin = getattr(torch.ops.halquant, f"{name}_backward").default

    # The twin recomputes the forward values, so nothing is kept but the inputs.
    def save_inputs(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.save_for_backward(*inputs[: len(tensors)])
        ctx.options = inputs[len(tensors) :]

    def backward(ctx: Any, g: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs = (*ctx.saved_tensors, *ctx.options)
        results = twin(g, *inputs)
        return *(results if gradients > 1 else [results]), *[None] * (len(inputs) - gradients)

    torch.library.register_autograd(
        f"halquant::{name}", once_differentiable(backward), setup_context=save_inputs, lib=_library
    )


_BLOCK = "int block_rows, int block_columns"
_QUANTIZATION = f"str format, {_BLOCK}, int rule, float amax_floor, float? scale_max"
_RANGE = "int quant_min, int quant_max"
_SYMMETRIC = "float eps, float min_v, float max_v"

_define_without_gradient(
    "quantize", f"Tensor x, {_QUANTIZATION}, int scale_layout", "(Tensor, Tensor)", _fakes.quantize
)
_define_without_gradient(
    "quantize_into",
    f"Tensor x, Tensor(a!) codes, Tensor(b!) scales, {_QUANTIZATION}",
    "()",
    _fakes.quantize_into,
)
_define_without_gradient(
    "dequantize",
    f"Tensor codes, Tensor scales, {_BLOCK}, str dtype, str? format",
    "Tensor",
    _fakes.dequantize,
)
_define_without_gradient("fp8_quant", "Tensor x", "(Tensor, Tensor)", _fakes.fp8_quant)
_define_without_gradient(
    "fp8_quant_blockwise",
    "Tensor x, float epsilon, bool input_transpose, bool output_scale_transpose, "
    "bool return_transpose_only, bool using_pow2_scale, bool using_ue8m0_scale, "
    f"{_BLOCK}, str output_type",
    "Tensor[]",
    _fakes.fp8_quant_blockwise,
)
_define_without_gradient(
    "rms_norm_quant",
    "Tensor x, Tensor gamma, Tensor? beta, Tensor scale, Tensor offset, float epsilon, str format",
    "Tensor",
    _fakes.rms_norm_quant,
)
_define_with_twin(
    "fake_quantize_per_channel_affine",
    ["x", "scale", "zero_point"],
    f"int axis, {_RANGE}",
    gradients=1,
)
_define_with_twin(
    "fake_quantize_per_tensor_affine",
    ["x"],
    f"float scale, float zero_point, bool zero_point_is_integer, {_RANGE}",
    gradients=1,
)
_define_with_twin("qat_symmetric_per_channel", ["weight", "scale"], _SYMMETRIC, gradients=2)
_define_with_twin("qat_symmetric_per_tensor", ["weight", "scale"], _SYMMETRIC, gradients=2)
_define_with_twin(
    "qat_asymmetric_per_group",
    ["weight", "scale", "offset"],
    "int group_size, int bit, float eps, float clip_val",
    gradients=3,
)
