"""torchao and compressed-tensors read halquant's codes and scales, and halquant reads theirs."""

import pytest
import torch
from support import assert_same_bytes, bits

import halquant


@pytest.fixture
def x():
    return (torch.randn(130, 384) * torch.logspace(-2, 1, 130)[:, None]).to(torch.bfloat16)


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4"])
@pytest.mark.parametrize("layout", ["plain", "swizzled"])
def test_torchao_mx_tensor(x, format, layout):
    from torchao.prototype.mx_formats.config import ScaleCalculationMode as Mode
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    codes, scales = halquant.quantize(x, format, scale_layout=layout)
    y = halquant.dequantize(codes, scales, dtype="f32", scale_layout=layout)
    data, mode = (codes, Mode.RCEIL) if format == "mxfp8" else (bits(codes), Mode.EVEN)
    is_swizzled = layout == "swizzled"
    wrapped = MXTensor(data, scales, codes.dtype, 32, x.dtype, None, None, is_swizzled)
    assert_same_bytes(wrapped.dequantize(torch.float32), y)

    theirs = MXTensor.to_mx(x, codes.dtype, 32, mode, is_swizzled_scales=is_swizzled)
    assert_same_bytes((theirs.qdata, theirs.scale.view(scales.shape)), (data, scales))


@pytest.mark.parametrize("layout", ["plain", "swizzled"])
def test_torchao_nvfp4_tensor(x, layout):
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

    g = halquant.global_scale(x)
    codes, scales = halquant.quantize(x, "nvfp4", global_scale=g, scale_layout=layout)
    y = halquant.dequantize(codes, scales, dtype="f32", global_scale=g, scale_layout=layout)
    wrapped = NVFP4Tensor(
        bits(codes), scales, 16, x.dtype, 1 / g[0], is_swizzled_scales=layout == "swizzled"
    )
    # torchao multiplies by the reciprocal of g, which is one more rounding.
    torch.testing.assert_close(wrapped.dequantize(torch.float32), y, rtol=2**-21, atol=0)


def test_swizzled_scales_are_those_of_to_blocked(x):
    from torchao.prototype.mx_formats.utils import to_blocked

    batch = x[:, :300].view(2, 65, 300)
    _, plain = halquant.quantize(batch, "mxfp8")
    _, swizzled = halquant.quantize(batch, "mxfp8", scale_layout="swizzled")
    for ours, matrix in zip(swizzled, plain, strict=True):
        assert_same_bytes(ours.flatten(), to_blocked(matrix))


def decompressed(compressor, preset, state):
    from compressed_tensors import compressors
    from compressed_tensors.quantization import preset_name_to_scheme

    scheme = preset_name_to_scheme(preset, ["Linear"])
    return getattr(compressors, compressor).decompress(state, scheme)["weight"]


def test_compressed_tensors_int4(x):
    codes, scales = halquant.quantize(x, "int4")
    state = {
        "weight_packed": codes.view(torch.int32),
        "weight_scale": scales,
        "weight_shape": torch.tensor(x.shape),
    }
    weight = decompressed("PackedQuantizationCompressor", "W4A16", state)
    assert_same_bytes(weight, halquant.dequantize(codes, scales))


def test_compressed_tensors_mxfp4(x):
    codes, scales = map(bits, halquant.quantize(x, "mxfp4"))
    state = {"weight_packed": codes, "weight_scale": scales}
    weight = decompressed("MXFP4PackedCompressor", "MXFP4A16", state)
    assert_same_bytes(weight, halquant.dequantize(codes, scales, format="mxfp4"))


def test_compressed_tensors_nvfp4(x):
    g = halquant.global_scale(x)
    codes, scales = halquant.quantize(x, "nvfp4", global_scale=g)
    state = {"weight_packed": bits(codes), "weight_scale": scales, "weight_global_scale": g}
    weight = decompressed("NVFP4PackedCompressor", "NVFP4A16", state)
    assert_same_bytes(weight, halquant.dequantize(bits(codes), scales, global_scale=g))
