"""Every format through the bindings: what is told by dtypes, and what must be said."""

import formulas
import numpy as np
import pytest
import torch
from support import as_numpy_has_it, assert_same_bytes, bits, to_numpy, to_torch

import halquant

SMALL_BLOCKS = [
    *(("mxfp8", None, rule, "plain") for rule in [None, "ceil", "even", "floor"]),
    *(("mxfp4", (1, 32), rule, "plain") for rule in [None, "ceil", "even", "floor"]),
    *((format, None, None, "swizzled") for format in ["mxfp8", "mxfp4", "nvfp4"]),
    ("nvfp4", (1, 16), None, "plain"),
    *(("int4", block, None, "plain") for block in [None, (1, 64), (1, 32)]),
]


def shared_options(x, format, layout):
    scale = {"global_scale": halquant.global_scale(x)} if format == "nvfp4" else {}
    return {"scale_layout": layout, **scale}


@pytest.mark.parametrize(("format", "block", "rule", "layout"), SMALL_BLOCKS, ids=str)
@pytest.mark.parametrize("shape", [(202,), (2, 131, 202)], ids=str)
def test_a_round_trip_needs_no_format(format, block, rule, layout, shape, device):
    x = torch.randn(shape).to(torch.bfloat16)
    options = shared_options(x, format, layout)
    expected = formulas.quantize(x, format, block, rule, **options)
    values = formulas.dequantize(*expected, block, format=format, **options)

    def round_trip(x):
        options = shared_options(x, format, layout)
        quantized = halquant.quantize(x, format, block, rule, **options)
        return *quantized, halquant.dequantize(*quantized, block, **options)

    assert_same_bytes(round_trip(x.to(device)), (*expected, values))
    arrays = tuple(map(to_torch, round_trip(to_numpy(x))))
    assert_same_bytes(arrays, tuple(map(as_numpy_has_it, (*expected, values))))


@pytest.mark.parametrize("format", ["e4m3", "e5m2", "hif8", "int8"])
def test_one_scale_for_the_tensor(format, device):
    x = torch.randn(3, 70, 202)[..., 1:]  # More than one piece, so it takes a workspace.
    for rule in ["divide", "multiply", "pow2"]:
        expected = formulas.quantize(x, format, "tensor", rule)
        assert_same_bytes(halquant.quantize(x.to(device), format, "tensor", rule), expected)
    given = halquant.quantize(x.to(device), format, scale=expected[1].to(device))
    assert_same_bytes(given, expected)  # Dividing by a power of two is multiplying.
    y = halquant.dequantize(*given, "tensor", format=format)
    assert_same_bytes(y, formulas.dequantize(*expected, "tensor", format=format))


def test_a_numpy_scalar_is_a_scale():
    codes, scales = halquant.quantize(np.float32([1, -3]), "int8", scale=np.float32(0.25))
    assert (codes.tolist(), scales.tolist()) == ([4, -12], [0.25])


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "nvfp4"])
@pytest.mark.parametrize("layout", ["plain", "swizzled"])
def test_bytes_stand_for_codes_and_scales(format, layout, device):
    x = torch.randn(2, 5, 200, device=device)
    options = shared_options(x, format, layout)
    expected = halquant.quantize(x, format, **options)
    # Every other matrix of buffers in which the padding too must be written.
    buffers = [x.new_full((2, 2, *one.shape[1:]), 0xAA, dtype=torch.uint8) for one in expected]
    out = tuple(buffer[:, 0] for buffer in buffers)
    halquant.quantize(x, format, out=out, **options)
    assert_same_bytes(out, tuple(map(bits, expected)))
    assert all(buffer[:, 1].eq(0xAA).all() for buffer in buffers)
    y = halquant.dequantize(*out, format=format, **options)
    assert_same_bytes(y, halquant.dequantize(*expected, **options))


def test_out_keeps_its_own_layout_of_f32_scales():
    x = torch.randn(4, 8)
    out = halquant.quantize(x * 2)
    assert_same_bytes(halquant.quantize(x, scale_layout="deepgemm", out=out), halquant.quantize(x))
