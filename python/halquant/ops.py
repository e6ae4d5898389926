"""Registers `torch.ops.halquant`, the operators that halquant's functions become in a graph.

The functions import this when they first get a tensor. Import it yourself only to load a saved
graph that holds the operators.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload

from halquant import _autograd, _checks, _fakes, _native, _vmap

__all__: list[str] = []

_library = torch.library.Library("halquant", "DEF")
# For each operator, what refuses a bad call and describes the results of a good one.
_checked_fakes: dict[OpOverload, Callable[..., Any]] = {}


def _define(
    name: str, signature: str, shapes: _checks.Rule, fake: Callable[..., Any], batches: _vmap.Rule
) -> OpOverload:
    _library.define(name + signature, tags=(torch.Tag.pt2_compliant_tag,))
    operator: OpOverload = getattr(torch.ops.halquant, name).default

    def checked_fake(*arguments: Any) -> Any:
        _checks.check(operator, shapes, arguments)
        return fake(*arguments)

    _checked_fakes[operator] = checked_fake
    _library.impl(name, getattr(_native, name), "CompositeExplicitAutograd")
    torch.library.register_fake(operator, checked_fake, lib=_library)
    torch.library.register_vmap(
        operator, _vmap.kernel(operator, batches, checked_fake), lib=_library
    )
    return operator


def _define_without_derivative(
    name: str,
    signature: str,
    shapes: _checks.Rule = _checks.no_others,
    batches: _vmap.Rule = _vmap.leading,
) -> None:
    operator = _define(name, signature, shapes, getattr(_fakes, name), batches)
    writes = operator._schema.is_mutable
    make_kernel = _autograd.kernel_with_out if writes else _autograd.kernel_without_derivative
    _library.impl(name, make_kernel(operator), "Autograd", with_keyset=True)


def _define_with_twin(
    name: str, arguments: str, gradients: int, shapes: _checks.Rule, batches: _vmap.Rule
) -> None:
    """Also defines `name_backward`, which gives the gradients of the first few arguments."""
    operator = _define(name, f"({arguments}) -> Tensor", shapes, _fakes.fake_quantize, batches)
    signature = f"(Tensor g, {arguments}) -> ({', '.join(['Tensor'] * gradients)})"
    twin = _define(f"{name}_backward", signature, shapes, _fakes.gradients(gradients), batches)
    if gradients == 1:
        kernels = _autograd.kernels_with_twin(
            operator, twin, _autograd.affine_tangent, _autograd.snapshot
        )
    else:
        kernels = _autograd.kernels_with_twin(operator, twin, _autograd.qat_tangent)
    for each, kernel in zip((operator, twin), kernels, strict=True):
        _library.impl(each, kernel, "Autograd", with_keyset=True)


_BLOCK = "int block_rows, int block_columns"
_QUANTIZATION = f"str format, {_BLOCK}, int rule, float amax_floor, float? scale_max"
_RANGE = "int quant_min, int quant_max"
_SYMMETRIC = "Tensor weight, Tensor scale, float eps, float min_v, float max_v"

_define_without_derivative(
    "quantize", f"(Tensor x, {_QUANTIZATION}, int scale_layout) -> (Tensor, Tensor)"
)
_define_without_derivative(
    "quantize_into",
    f"(Tensor x, Tensor(a!) codes, Tensor(b!) scales, {_QUANTIZATION}) -> ()",
    _checks.quantize_into,
)
_define_without_derivative(
    "dequantize",
    f"(Tensor codes, Tensor scales, {_BLOCK}, str dtype, str? format) -> Tensor",
    _checks.dequantize,
)
_define_without_derivative("fp8_quant", "(Tensor x) -> (Tensor, Tensor)")
_define_without_derivative(
    "fp8_quant_blockwise",
    "(Tensor x, float epsilon, bool input_transpose, bool output_scale_transpose, "
    "bool return_transpose_only, bool using_pow2_scale, bool using_ue8m0_scale, "
    f"{_BLOCK}, str output_type) -> Tensor[]",
    batches=_vmap.one_by_one,
)
_define_without_derivative(
    "rms_norm_quant",
    "(Tensor x, Tensor gamma, Tensor? beta, Tensor scale, Tensor offset, float epsilon, "
    "str format) -> Tensor",
    _checks.rms_norm_quant,
    _vmap.shared("gamma", "beta", "scale", "offset"),
)
_define_with_twin(
    "fake_quantize_per_channel_affine",
    f"Tensor x, Tensor scale, Tensor zero_point, int axis, {_RANGE}",
    1,
    _checks.per_channel_affine,
    _vmap.shared("scale", "zero_point"),
)
_define_with_twin(
    "fake_quantize_per_tensor_affine",
    f"Tensor x, float scale, float zero_point, bool zero_point_is_integer, {_RANGE}",
    1,
    _checks.no_others,
    _vmap.leading,
)
_define_with_twin("qat_symmetric_per_channel", _SYMMETRIC, 2, _checks.qat_per_channel, _vmap.rows)
_define_with_twin(
    "qat_symmetric_per_tensor", _SYMMETRIC, 2, _checks.qat_per_tensor, _vmap.one_by_one
)
_define_with_twin(
    "qat_asymmetric_per_group",
    "Tensor weight, Tensor scale, Tensor offset, int group_size, int bit, float eps, "
    "float clip_val",
    3,
    _checks.qat_per_group,
    _vmap.rows,
)
