"""torchao's own casts. Each function gives None for an operator that it lacks."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch._inductor.codegen.cpp_utils import DTYPE_TO_CPP
from torch._inductor.exc import InductorError

from bench.peers.formulas import E4M3, SCHEMES, Formula, Outputs, Scheme
from bench.peers.peers import Peer, Skipped, compiled

BLOCKWISE = ("quantize_1x128_multiply", "quantize_128x128_multiply", "blockwise_1x128_transposed")
OTHER_KERNELS = ("quantize_row_multiply", "quantize_tensor_measured", "dequantize_mxfp8")
# Its only kernels for these use Blackwell's conversions.
BLACKWELL_KERNELS = ("quantize_mxfp8", "quantize_nvfp4_swizzled")
MX_CODES = {"mxfp8": E4M3, "mxfp4": torch.float4_e2m1fn_x2}

# Without a C++ type for the MX scales, its MX casts could not be compiled for a CPU at all.
DTYPE_TO_CPP.setdefault(torch.float8_e8m0fnu, "uint8_t")


def _module(name: str) -> Any:
    return import_module(f"torchao.{name}")


def _with_reciprocal_scales(outputs: Outputs) -> Outputs:
    return outputs[0], outputs[1].reciprocal()


def _blockwise_kernels(operator: str, x: Tensor) -> Peer:
    if x.shape[1] % 128 or (operator != BLOCKWISE[0] and x.shape[0] % 128):
        raise Skipped("it needs whole blocks")
    module = _module("prototype.blockwise_fp8_training.kernels")
    by_rows = module.triton_fp8_blockwise_act_quant_lhs
    if operator == BLOCKWISE[0]:
        return Peer(by_rows)
    if operator == BLOCKWISE[1]:
        # The column-major codes of the transpose are the row-major ones of x.
        return Peer(
            module.triton_fp8_blockwise_weight_quant_transposed_rhs,
            comparable=lambda outputs: tuple(output.T for output in outputs),
        )
    by_columns = module.triton_fp8_blockwise_act_quant_transposed_lhs
    return Peer(lambda x: (*by_rows(x), *by_columns(x)), comparable=None)  # No powers of two.


def _tensorwise_kernels() -> Peer:
    cast = _module("prototype.float8nocompile.kernels.fp8_dynamic_tensorwise").hp_to_fp8_row_major
    config = _module("float8.float8_training_tensor").LinearMMConfig()

    def function(x: Tensor) -> Outputs:
        result = cast(x, E4M3, config)
        return result._data, result._scale

    return Peer(function, comparable=_with_reciprocal_scales)


def kernels(operator: str, inputs: Outputs) -> Peer | None:
    """Its Triton kernels. Those that quantize all multiply."""
    x = inputs[0]
    if operator not in (*BLOCKWISE, *OTHER_KERNELS, *BLACKWELL_KERNELS) or not x.is_cuda:
        return None
    if operator in BLACKWELL_KERNELS:
        raise Skipped("its kernel is for Blackwell only, and is not timed")
    if torch.cuda.get_device_capability() < (8, 9):
        raise Skipped("this GPU has no FP8")
    if operator in BLOCKWISE:
        return _blockwise_kernels(operator, x)
    if operator == "quantize_tensor_measured":
        return _tensorwise_kernels()
    if operator == "dequantize_mxfp8":
        cast = _module("prototype.mx_formats.kernels").triton_mxfp8_dequant_dim0
        return Peer(lambda codes, scales, like: (cast(codes, scales, like.dtype),))
    rowwise = _module("prototype.moe_training.kernels.float8_rowwise")
    return Peer(rowwise.triton_fp8_rowwise_2d_scale_and_cast, comparable=_with_reciprocal_scales)


def _quantize(scheme: Scheme, mx_rule: str = "") -> Formula:
    mx = _module("prototype.mx_formats.mx_tensor")
    nvfp4 = _module("prototype.mx_formats.nvfp4_tensor")
    affine = _module("quantization.quant_primitives")
    our_default = "RCEIL" if scheme.format == "mxfp8" else "EVEN"
    mode = mx.ScaleCalculationMode[mx_rule or our_default]
    block = (1, scheme.columns)

    def to_mx(x: Tensor) -> Outputs:
        scales, codes = mx.to_mx(x, MX_CODES[scheme.format], scheme.columns, mode)
        scales = scales.view(torch.uint8)
        return codes, mx.to_blocked(scales) if scheme.swizzled else scales

    def to_nvfp4(x: Tensor, g: Tensor) -> Outputs:
        scales, codes = nvfp4.nvfp4_quantize(x, scheme.columns, g.reciprocal())
        return codes, mx.to_blocked(scales) if scheme.swizzled else scales

    def to_int4(x: Tensor) -> Outputs:
        levels = (torch.uint8, 0, 15)
        scales, zeros = affine.choose_qparams_affine(
            x, affine.MappingType.SYMMETRIC, block, *levels
        )
        return mx.pack_uint4(affine.quantize_affine(x, block, scales, zeros, *levels)), scales

    casts: dict[str, Formula] = {"nvfp4": to_nvfp4, "int4": to_int4}
    return casts.get(scheme.format, to_mx)


def _dequantize(scheme: Scheme) -> Formula:
    mx = _module("prototype.mx_formats.mx_tensor")
    nvfp4 = _module("prototype.mx_formats.nvfp4_tensor")
    affine = _module("quantization.quant_primitives")

    def from_mx(codes: Tensor, scales: Tensor, like: Tensor) -> Outputs:
        if scheme.swizzled:
            columns = codes.shape[1] * (1 if scheme.format == "mxfp8" else 2)
            scales = mx.from_blocked(scales, len(codes), columns // scheme.columns)
        return (mx.to_dtype(codes, scales, MX_CODES[scheme.format], scheme.columns, like.dtype),)

    def from_nvfp4(codes: Tensor, scales: Tensor, like: Tensor, g: Tensor) -> Outputs:
        outer = g.reciprocal().reshape(())
        tensor = nvfp4.NVFP4Tensor(
            codes, scales, scheme.columns, like.dtype, outer, is_swizzled_scales=scheme.swizzled
        )
        return (tensor.dequantize(like.dtype),)

    def from_int4(codes: Tensor, scales: Tensor, like: Tensor) -> Outputs:
        zeros = torch.full_like(scales, 8, dtype=torch.int32)
        arguments = (mx.unpack_uint4(codes), (1, scheme.columns), scales, zeros, torch.uint8, 0, 15)
        return (affine.dequantize_affine(*arguments, output_dtype=like.dtype),)

    casts: dict[str, Formula] = {"nvfp4": from_nvfp4, "int4": from_int4}
    return casts.get(scheme.format, from_mx)


def _whole_tensor(operator: str) -> Peer:
    affine = _module("quantization.quant_primitives")
    if operator == "quantize_tensor_given":
        return Peer(lambda x, scale: (affine._quantize_affine_float8(x, scale), scale))
    if operator == "dequantize_tensor":
        return Peer(lambda q, s, like: (affine._dequantize_affine_float8(q, s, like.dtype),))
    if operator == "global_scale":
        to_scale = _module("prototype.mx_formats.nvfp4_tensor").per_tensor_amax_to_scale
        return Peer(
            lambda x: (to_scale(x.abs().max()),),
            comparable=lambda outputs: (outputs[0].reciprocal(),),
        )
    training = _module("float8.float8_utils")

    def measured(x: Tensor) -> Outputs:
        factor = training.tensor_to_scale(x, E4M3)
        return training.to_fp8_saturated(x.float() * factor, E4M3), factor

    return Peer(measured, comparable=_with_reciprocal_scales)


def cast(operator: str, inputs: Outputs) -> Peer | None:
    """Those of its casts that are written in PyTorch, for the compiler to fuse."""
    direction, _, variant = operator.partition("_")
    if variant in ("tensor", "tensor_given", "tensor_measured") or operator == "global_scale":
        return _whole_tensor(operator)
    if direction not in ("quantize", "dequantize") or variant not in SCHEMES:
        return None
    scheme = SCHEMES[variant]
    packed = direction == "dequantize" and scheme.format != "mxfp8"
    if inputs[0].shape[1] * (2 if packed else 1) % scheme.columns:
        raise Skipped("it needs whole blocks")
    return Peer(_quantize(scheme) if direction == "quantize" else _dequantize(scheme))


def compiled_cast(operator: str, inputs: Outputs) -> Peer | None:
    peer = cast(operator, inputs)
    if peer is None:
        return None
    try:
        return replace(compiled(peer.function, inputs), comparable=peer.comparable)
    except InductorError:
        if not operator.startswith("quantize_mxfp4"):
            raise
    # PyTorch 2.11 cannot compile its rule EVEN. FLOOR is no more work, but gives other values.
    by_floor = _quantize(SCHEMES[operator.removeprefix("quantize_")], "FLOOR")
    return replace(compiled(by_floor, inputs), comparable=None)
