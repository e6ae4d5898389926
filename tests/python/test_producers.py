"""The fused operators give the bytes of `quantize`, for the values that their formulas give."""

import itertools

import producers
import pytest
import torch
from support import as_numpy_has_it, assert_same_bytes, bits, to_numpy, to_torch
from torch.nn import functional as F

import halquant

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
NUMBER = torch.tensor([0.03])


def every_quantization():
    for format, block, layout in itertools.product(
        ["e4m3", "e5m2"], ["row", (1, 128), (128, 128), "tensor"], ["plain", "scaled_mm"]
    ):
        yield {"format": format, "block": block, "scale_layout": layout}
    yield {"block": (1, 128), "rule": "pow2", "scale_layout": "deepgemm"}
    yield {"rule": "multiply", "amax_floor": 9.0, "scale_max": 200}
    for format, block in itertools.product(["int8", "hif8"], ["row", "tensor"]):
        yield {"format": format, "block": block}
    for format in ["e4m3", "e5m2", "int8", "hif8"]:
        yield {"format": format, "scale": NUMBER}
    for layout in ["plain", "swizzled"]:
        yield {"format": "mxfp8", "rule": "floor", "scale_layout": layout}
        yield {"format": "mxfp4", "scale_layout": layout}
        yield {"format": "nvfp4", "global_scale": 1 / NUMBER, "scale_layout": layout}
    for columns in [32, 64, 128]:
        yield {"format": "int4", "block": (1, columns)}


def on(device, options):
    return {name: v.to(device) if torch.is_tensor(v) else v for name, v in options.items()}


def assert_same_arrays(results, expected):
    assert_same_bytes(results, expected)
    assert [one.stride() for one in results] == [one.stride() for one in expected]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(2, 5, 512), (130, 202), (64,)], ids=str)
def test_rms_norm_against_composed(shape, dtype, device):
    x, start = torch.randn(2, *shape).to(dtype)
    gamma = torch.randn(shape[-1]).to(dtype)
    y = producers.rms_norm(x + start, gamma, 0.25, 1.0).to(device)
    for options, returns_norm in itertools.product(every_quantization(), [False, True]):
        if len(shape) == 1 and options.get("block") == (128, 128):
            continue
        options, residual = on(device, options), start.to(device, copy=True)
        arguments = x.to(device), gamma.to(device), residual, 0.25
        results = halquant.quantize_rms_norm(
            *arguments, gamma_offset=1, return_norm=returns_norm, **options
        )
        assert_same_arrays(results, (*halquant.quantize(y, **options), *[y] * returns_norm))
        assert_same_bytes(residual, x + start)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(2, 5, 1024), (130, 404)], ids=str)
@pytest.mark.parametrize("limit", [None, 2.7])
def test_swiglu_against_composed(shape, dtype, limit, device):
    x = (torch.randn(shape) * 3).to(dtype)
    y = producers.swiglu(x, limit).to(device)
    for options in every_quantization():
        options = on(device, options)
        results = halquant.quantize_swiglu(x.to(device), limit, **options)
        assert_same_arrays(results, halquant.quantize(y, **options))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_norm_is_pytorchs_but_for_the_order_of_its_sum(dtype, device):
    x, gamma = torch.randn(7, 4096).to(dtype), torch.randn(4096).to(dtype)
    *_, y = halquant.quantize_rms_norm(x.to(device), gamma.to(device), return_norm=True)
    expected = F.rms_norm(x.double(), [4096], gamma.double(), 1e-6)
    number = torch.finfo(dtype)
    error = number.eps / 2 + 4 * torch.finfo(torch.float32).eps
    torch.testing.assert_close(y.cpu().double(), expected, rtol=error, atol=number.tiny * error)


def silu_shown_by_scales(gates, device):
    """With one gate in a row and an up of 1, the scale is |silu| / 4 and the code has the sign."""
    x = torch.stack([gates, torch.ones_like(gates)], -1)
    return halquant.quantize_swiglu(x.to(device), scale_max=4)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_silu_is_pytorchs_on_every_input(dtype, device):
    gates = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    expected = F.silu(gates)
    codes, scales = silu_shown_by_scales(gates, device)
    assert_same_bytes((codes, scales), halquant.quantize(expected[:, None], scale_max=4))
    shown = codes.cpu().float()[:, 0] * scales.cpu()
    assert torch.equal(shown[expected.isfinite()], expected[expected.isfinite()].float())


def test_silu_of_float32_is_within_4_units_of_pytorchs(device):
    gates = torch.linspace(-80, 80, 100_000)
    _, scales = silu_shown_by_scales(gates, device)
    assert (bits(scales * 4) - bits(F.silu(gates).abs())).abs().max() <= 4


@pytest.mark.parametrize("options", [{}, {"format": "mxfp4"}, {"block": "tensor"}], ids=str)
@pytest.mark.parametrize("returns_norm", [False, True])
def test_out_of_rms_norm(options, returns_norm, device):
    x, start = torch.randn(2, 6, 256, dtype=torch.bfloat16, device=device)
    options = options | {"return_norm": returns_norm}
    for residual in (None, start.clone()):
        expected = halquant.quantize_rms_norm(x if residual is None else x + start, x[0], **options)
        out = halquant.quantize_rms_norm(start, x[1], **options)
        results = halquant.quantize_rms_norm(x, x[0], residual, out=out, **options)
        assert all(result is given for result, given in zip(results, out, strict=True))
        assert_same_bytes(out, expected)
    assert_same_bytes(residual, x + start)

    arrays = [to_numpy(one).copy() for one in halquant.quantize_rms_norm(start, x[1], **options)]
    halquant.quantize_rms_norm(to_numpy(residual), to_numpy(x[0]), out=arrays, **options)
    assert_same_bytes(tuple(map(to_torch, arrays)), tuple(map(as_numpy_has_it, expected)))


@pytest.mark.parametrize("options", [{}, {"format": "mxfp4"}, {"block": "tensor"}], ids=str)
def test_out_of_swiglu(options, device):
    x = torch.randn(6, 256, dtype=torch.bfloat16, device=device)
    out = halquant.quantize_swiglu(x * 2 + 1, **options)
    halquant.quantize_swiglu(x, 1.5, out=out, **options)
    assert_same_bytes(out, halquant.quantize_swiglu(x, 1.5, **options))
