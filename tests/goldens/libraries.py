"""torchao's and compressed-tensors' own quantizers, with results in halquant's dtypes.

Each takes a matrix of whole blocks, and passes it on as float32, since their 16-bit paths round in
between.
"""

import torch
from compressed_tensors.compressors import (
    MXFP4PackedCompressor,
    NVFP4PackedCompressor,
    PackedQuantizationCompressor,
)
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize
from torchao.prototype.mx_formats.utils import to_blocked

FP4 = torch.float4_e2m1fn_x2
MX_CODES = {"mxfp8": torch.float8_e4m3fn, "mxfp4": FP4}
MX_MODES = {
    "ceil": ScaleCalculationMode.RCEIL,
    "even": ScaleCalculationMode.EVEN,
    "floor": ScaleCalculationMode.FLOOR,
}


def torchao_mx(x, format, rule):
    scales, codes = to_mx(x.float(), MX_CODES[format], 32, MX_MODES[rule])
    return codes.view(MX_CODES[format]), scales


def torchao_mx_values(codes, scales, dtype):
    data = codes.view(torch.uint8) if codes.dtype == FP4 else codes
    return to_dtype(data, scales, codes.dtype, 32, dtype)


def torchao_nvfp4(x, global_scale):
    """torchao keeps the reciprocal of the global scale."""
    scales, codes = nvfp4_quantize(x.float(), 16, global_scale.reciprocal())
    return codes.view(FP4), scales


def torchao_swizzled(scales):
    rows, columns = scales.shape
    blocked = to_blocked(scales.view(torch.uint8)).view(scales.dtype)
    return blocked.reshape(rows + -rows % 128, columns + -columns % 4)


def _compress(x, compressor, preset, group_size, global_scale=None, scale_dtype=torch.float32):
    """What a checkpoint holds for the weight x, and the scheme to read it by."""
    scheme = preset_name_to_scheme(preset, ["Linear"])
    scheme.weights.group_size = group_size
    low, high = x.float().unflatten(-1, (-1, group_size)).aminmax(dim=-1)
    scales, _ = calculate_qparams(low, high, scheme.weights, global_scale)
    state = {"weight": x.float(), "weight_scale": scales.to(scale_dtype).float()}
    if global_scale is not None:
        state["weight_global_scale"] = global_scale
    return compressor.compress(state, scheme), scheme


def compressed_mxfp4(x):
    state, _ = _compress(x, MXFP4PackedCompressor, "MXFP4A16", 32)
    return state["weight_packed"].view(FP4), state["weight_scale"].view(torch.float8_e8m0fnu)


def compressed_global_scale(x):
    return generate_gparam(*x.float().aminmax())


def compressed_nvfp4(x, global_scale):
    state, _ = _compress(x, NVFP4PackedCompressor, "NVFP4A16", 16, global_scale)
    return state["weight_packed"].view(FP4), state["weight_scale"]


def compressed_nvfp4_values(codes, scales, global_scale):
    state = {
        "weight_packed": codes.view(torch.uint8),
        "weight_scale": scales,
        "weight_global_scale": global_scale,
    }
    scheme = preset_name_to_scheme("NVFP4A16", ["Linear"])
    return NVFP4PackedCompressor.decompress(state, scheme)["weight"]


def compressed_int4(x, group_size):
    """Returns `weight_packed` as bytes, the scales in the dtype of x, and the float32 values."""
    compressor = PackedQuantizationCompressor
    state, scheme = _compress(x, compressor, "W4A16", group_size, scale_dtype=x.dtype)
    codes, scales = state["weight_packed"].view(torch.uint8), state["weight_scale"].to(x.dtype)
    return codes, scales, compressor.decompress(state, scheme)["weight"]
