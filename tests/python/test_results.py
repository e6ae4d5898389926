"""The bindings pass on what they are given. The kernels themselves are tested in C++."""

import tracemalloc

import formulas
import ml_dtypes
import numpy as np
import pytest
import torch
from cases import every_case
from support import (
    as_numpy_has_it,
    as_tuple,
    assert_same_bytes,
    bits,
    map_tensors,
    to_numpy,
    to_torch,
)

import halquant


def assert_arrays_give(case, arguments, expected):
    results = tuple(map(to_torch, as_tuple(case(*arguments))))
    assert_same_bytes(results, tuple(map(as_numpy_has_it, as_tuple(expected))))


@every_case
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_tensors(case, dtype, device):
    arguments = case.arguments(device, rows=130, dtype=dtype)
    results, expected = case(*arguments), case.expected(*arguments)
    assert_same_bytes(results, expected)
    for result, wanted in zip(as_tuple(results), as_tuple(expected), strict=True):
        assert result.device == arguments[0].device
        assert result.is_contiguous() == wanted.is_contiguous()


@every_case
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_arrays(case, dtype):
    arguments = case.arguments(dtype=dtype)
    assert_arrays_give(case, map_tensors(to_numpy, arguments), case.expected(*arguments))


@every_case
def test_no_rows(case, device):
    arguments = case.arguments(device, rows=0)
    assert_same_bytes(case(*arguments), case.expected(*arguments))
    assert_arrays_give(case, map_tensors(to_numpy, arguments), case.expected(*arguments))


def transposed(tensor):
    return tensor.t().contiguous().t()


def sliced(tensor):
    return tensor[..., None].expand(*tensor.shape, 2).contiguous()[..., 1]


def with_gaps_between_rows(tensor):
    if tensor.dim() == 0:
        return tensor
    return tensor.new_empty(*tensor.shape[:-1], 2, tensor.shape[-1])[..., 1, :].copy_(tensor)


def broadcast_columns(tensor):
    return tensor[..., :1].expand_as(tensor) if tensor.dim() else tensor


def broadcast_rows(tensor):
    return tensor[:1].expand_as(tensor) if tensor.dim() else tensor


@every_case
@pytest.mark.parametrize(
    "view", [transposed, sliced, with_gaps_between_rows, broadcast_columns, broadcast_rows]
)
def test_views(case, view, device):
    views = map_tensors(view, case.arguments(device))
    expected = case(*map_tensors(torch.Tensor.contiguous, views))
    assert_same_bytes(case(*views), expected)
    assert_arrays_give(case, map_tensors(to_numpy, views), expected)


def backwards_in_memory(array):
    return np.flip(np.flip(array).copy())


def rows_backwards_in_memory(array):
    return array[::-1].copy()[::-1] if array.ndim else array


def in_records(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("gap", "u1")])
    records["value"] = array
    return records["value"]


def unaligned_and_read_only(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def byte_swapped(array):
    return array.astype(array.dtype.newbyteorder()) if array.itemsize == 4 else array


@every_case
@pytest.mark.parametrize(
    "view",
    [
        backwards_in_memory,
        rows_backwards_in_memory,
        in_records,
        unaligned_and_read_only,
        byte_swapped,
    ],
)
def test_views_that_only_numpy_has(case, view):
    arguments = case.arguments(dtype=torch.float32)
    views = map_tensors(lambda tensor: view(to_numpy(tensor)), arguments)
    assert_arrays_give(case, views, case(*arguments))


def test_lazily_negated_tensor(device):
    scales = torch.randn(4, dtype=torch.complex64, device=device).conj().imag
    assert scales.is_neg()
    codes = torch.ones(4, 1, dtype=torch.int8, device=device)
    assert torch.equal(halquant.dequantize(codes, scales, dtype="f32")[:, 0], scales)


@every_case
@pytest.mark.parametrize(("view", "copies"), [(torch.Tensor.detach, False), (transposed, True)])
def test_tensors_are_copied_only_if_unreadable(case, view, copies):
    arguments = map_tensors(view, case.arguments())
    with torch.autograd.profiler.profile() as profile:
        case(*arguments)
    assert ("aten::copy_" in {event.name for event in profile.function_events}) == copies


@pytest.mark.parametrize("block", ["row", (1, 128), (128, 128), "tensor"], ids=str)
def test_a_transposed_matrix_is_quantized_where_it_lies(block, device):
    x = torch.randn(2, 300, 130, device=device).bfloat16().mT
    with torch.autograd.profiler.profile() as profile:
        found = halquant.quantize(x, "e4m3", block)
    assert "aten::copy_" not in {event.name for event in profile.function_events}
    assert_same_bytes(found, halquant.quantize(x.contiguous(), "e4m3", block))


@pytest.mark.parametrize(("index", "copies"), [(np.s_[:, 1:], False), (np.s_[:, ::-1], True)])
def test_arrays_are_copied_only_if_unreadable(index, copies):
    x = np.ones((256, 1024), ml_dtypes.bfloat16)[index]
    halquant.quantize(x)
    tracemalloc.start()
    halquant.quantize(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak > x.nbytes) == copies


def test_out_is_written_and_returned(device):
    x = torch.randn(6, 300, device=device)
    codes = torch.zeros(6, 320, dtype=torch.uint8, device=device)[:, :300]
    scales = torch.zeros(3, 8, device=device).t()
    results = halquant.quantize(x, block=(1, 128), out=(codes, scales))
    assert results[0] is codes
    assert results[1] is scales
    expected_codes, expected_scales = formulas.quantize(x.cpu(), block=(1, 128))
    expected = expected_codes, torch.cat([expected_scales, torch.ones(2, 3)])
    assert_same_bytes((codes, scales), (bits(expected[0]), expected[1]))

    arrays = np.zeros((6, 300), ml_dtypes.float8_e4m3fn), np.zeros((8, 3), np.float32)
    halquant.quantize(x.cpu().numpy(), block=(1, 128), out=arrays)
    assert_same_bytes(tuple(map(to_torch, arrays)), expected)


def test_raw_bytes_take_any_format():
    codes, scales = halquant.quantize(torch.randn(3, 40), "e5m2")
    as_bytes = halquant.dequantize(codes.view(torch.uint8), scales, format="e5m2")
    assert_same_bytes(as_bytes, formulas.dequantize(codes, scales))


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (torch.int8, ["int8", 1, np.int64(1), torch.int8, np.int8]),
        (torch.uint8, ["hif8", 290, torch.uint8]),
        (torch.float8_e5m2, ["e5m2", 291, torch.float8_e5m2, ml_dtypes.float8_e5m2]),
        (torch.float8_e4m3fn, ["e4m3", 292, "float8_e4m3fn", np.dtype(ml_dtypes.float8_e4m3fn)]),
    ],
)
def test_spellings_of_a_format(expected, spellings):
    one = torch.ones(1)
    for spelling in spellings:
        assert halquant.rms_norm_quant(one, one, None, one, one, 0, spelling).dtype == expected


def test_numpy_scalars_are_numbers_and_arrays():
    x = np.array([3.0, -3.0], np.float32)
    codes = halquant.rms_norm_quant(x, np.ones_like(x), None, np.float32(0.25), np.int8(1), 0)
    assert codes.tolist() == [5, -3]
    y = halquant.fake_quantize_per_tensor_affine(x, np.float32(0.5), np.int32(1), np.int8(0), 5)
    assert y.tolist() == [2.0, -0.5]


@pytest.mark.parametrize(("zero_point", "expected"), [(1, 0.0), (1.0, 1.0)])
def test_only_a_float_zero_point_is_added_before_rounding(zero_point, expected):
    x = torch.tensor(0.5)
    assert halquant.fake_quantize_per_tensor_affine(x, 1.0, zero_point, 0, 9).item() == expected


@pytest.mark.parametrize(("rows", "stride"), [(1, 4), (5, 8), (8, 8)])
def test_the_deepgemm_layout_pads_only_its_strides(rows, stride, device):
    x = torch.randn(2, rows, 384)
    expected = halquant.quantize(x, block=(1, 128))
    codes, scales = halquant.quantize(x.to(device), block=(1, 128), scale_layout="deepgemm")
    assert scales.stride() == (3 * stride, 1, stride)
    assert_same_bytes((codes, scales), expected)
    _, array = halquant.quantize(x.numpy(), block=(1, 128), scale_layout="deepgemm")
    assert array.strides == (12 * stride, 4, 4 * stride)
    assert_same_bytes(to_torch(array), expected[1])


@pytest.mark.parametrize("shape", [(2, 512), (5, 300), (256, 640)], ids=str)
@pytest.mark.parametrize("method", ["1x128", "128x128"])
@pytest.mark.parametrize("packs", [False, True])
def test_transposed_scales_are_read_only_once_transposed_back(shape, method, packs):
    x = torch.randn(shape)
    block = (128, 128) if method == "128x128" and not packs else (1, 128)
    codes, scales = halquant.fp8_quant_blockwise(x, quant_method=method, using_ue8m0_scale=packs)
    y = halquant.dequantize(codes, scales.T, block, "f32")
    torch.testing.assert_close(y, x, rtol=1 / 16, atol=1e-4)
    with pytest.raises(ValueError, match=r"scales has shape .*; it must be .* transposed back"):
        halquant.dequantize(codes, scales, block)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_the_largest_values_come_back_finite(dtype, device):
    largest = torch.finfo(dtype).max
    x = torch.tensor([[largest, -largest * 0.98]], dtype=dtype, device=device)
    codes, scales = halquant.fp8_quant_blockwise(x, output_scale_transpose=False)
    assert halquant.dequantize(codes, scales, (1, 128), dtype).tolist() == [[largest, -largest]]


def test_an_overflowing_norm_shows(device):
    x, one = torch.full((1, 512), 1e18, dtype=torch.bfloat16, device=device), torch.ones(1)
    codes = halquant.rms_norm_quant(x, x[0], None, one.to(device), one.to(device), dst_dtype="e4m3")
    assert codes.float().isnan().all()
