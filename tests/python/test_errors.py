import re

import numpy as np
import pytest
import torch
from cases import every_case, wanting_gradients
from conftest import NEEDS_GPU
from support import each_tensor_replaced, map_tensors, retyped, to_numpy

import halquant as hq

X = torch.ones(4, 256)
ONE = torch.ones(1)
STEPS = torch.ones(4, 1)
CODES = torch.zeros(4, 256, dtype=torch.float8_e4m3fn)
BYTES = CODES.view(torch.uint8)
READ_ONLY = np.broadcast_to(np.zeros(256, np.uint8), (1, 256)), np.zeros(1, np.float32)

VALUE_ERRORS = {
    "hq_quantize_outputs: options.amax_floor is -1;": lambda: hq.quantize(X, amax_floor=-1),
    "options.block is 1x128; for int8 it must be": lambda: hq.quantize(X, "int8", (1, 128)),
    "format is 'e3m4'; it must be one of 'e4m3',": lambda: hq.quantize(X, "e3m4"),
    "block is (1, -1); it must be 'row',": lambda: hq.quantize(X, block=(1, -1)),
    "block is 'column';": lambda: hq.quantize(X, block="column"),
    "rule is ['divide'];": lambda: hq.quantize(X, rule=["divide"]),
    "scale_layout is None;": lambda: hq.quantize(X, scale_layout=None),
    "scale_max is 0;": lambda: hq.quantize(X, scale_max=0),
    "scale_max is 0; it must be at least 4": lambda: hq.quantize(X, scale_max=1e-60),
    "options.scale_max is 449;": lambda: hq.quantize(X, scale_max=449),
    "amax_floor is too large": lambda: hq.quantize(X, amax_floor=10**400),
    "for mxfp4 its last size must be even": lambda: hq.quantize(X[:, 1:], "mxfp4"),
    "for int4 its last size must be even": lambda: hq.quantize(X[:, 1:].numpy(), "int4"),
    "x has 255 columns; for int4 their": lambda: hq.quantize(X[:, 1:].to("meta"), "int4"),
    "x has 255 columns; it must have as many ups": lambda: hq.quantize_swiglu(X[:, 1:].to("meta")),
    "x has 127 gates; for int4": lambda: hq.quantize_swiglu(X[:, 2:].to("meta"), format="int4"),
    "limit is 0;": lambda: hq.quantize_swiglu(X, 0),
    "limit is nan;": lambda: hq.quantize_swiglu(X, float("nan")),
    "global_scale is missing; nvfp4 needs one": lambda: hq.quantize(X, "nvfp4"),
    "hq_dequantize: options.global_scale is missing": lambda: hq.dequantize(BYTES, CODES[:, :32]),
    "global_scale is given; mxfp4 has none": lambda: hq.quantize(X, "mxfp4", global_scale=ONE),
    "global_scale has shape [4, 1];": lambda: hq.quantize(X, "nvfp4", global_scale=STEPS),
    "scale is given; mxfp8 has no scale for": lambda: hq.quantize(X, "mxfp8", scale=ONE),
    "with options.scale it must be the whole": lambda: hq.quantize(X, block="row", scale=ONE),
    "block is 1x16; for mxfp4 it must be 1x32": lambda: hq.quantize(X, "mxfp4", (1, 16)),
    "rule is pow2; for mxfp8 it must be": lambda: hq.quantize(X, "mxfp8", rule="pow2"),
    "rule is divide; int4 has one formula": lambda: hq.quantize(X, "int4", rule="divide"),
    "it means nothing for mxfp4": lambda: hq.quantize(X, "mxfp4", amax_floor=1),
    "is swizzled; for int4 it must be": lambda: hq.quantize(X, "int4", scale_layout="swizzled"),
    "is swizzled; for e4m3": lambda: hq.quantize(X, scale_layout="swizzled", out=(CODES, STEPS)),
    "each matrix of swizzled scales must be contiguous": lambda: hq.quantize(
        X, "mxfp8", scale_layout="swizzled", out=(CODES, BYTES.new_empty(8, 128).t())
    ),
    "it must be [4, 8] for plain scales of mxfp8": lambda: hq.dequantize(
        *hq.quantize(X, "mxfp8", scale_layout="swizzled")
    ),
    "format is torch.float4_e2m1fn_x2;": lambda: hq.quantize(X, torch.float4_e2m1fn_x2),
    "output_type is 'mxfp8';": lambda: hq.fp8_quant_blockwise(X, output_type="mxfp8"),
    "scales has dtype uint8; format must": lambda: hq.dequantize(CODES, BYTES[:, :8]),
    "codes has too many columns": lambda: hq.dequantize(
        np.empty((0, 2**62), np.uint8), np.empty((0, 1), np.float16)
    ),
    "x has rank 0;": lambda: hq.quantize(X[0, 0]),
    "x has rank 9; it must be at most 8": lambda: hq.quantize(np.ones([1] * 9, np.float32)),
    "scales has shape [3];": lambda: hq.quantize(X, out=(CODES, torch.ones(3))),
    "codes has stride 4 in": lambda: hq.quantize(X, out=(CODES.view(256, 4).t(), STEPS)),
    "scales overlaps x": lambda: hq.quantize(X, out=(CODES, X[:, 0])),
    "codes is read-only": lambda: hq.quantize(X[:1].numpy(), out=READ_ONLY),
    "scales is a byte-swapped": lambda: hq.quantize(
        X.numpy(), out=(BYTES.numpy(), np.zeros(4, ">f4"))
    ),
    "codes has dtype uint8; format must": lambda: hq.dequantize(BYTES, STEPS),
    "format is e5m2; it must be None or one whose codes are e4m3": lambda: hq.dequantize(
        CODES, STEPS, format="e5m2"
    ),
    "scales has shape [4, 2]; it must be [1, 2] or [1, 4] for blocks of 128x128": lambda: (
        hq.dequantize(CODES, torch.ones(4, 2), (128, 128))
    ),
    "dtype is torch.float64;": lambda: hq.dequantize(CODES, STEPS, dtype=torch.float64),
    "return_transpose_only is set;": lambda: hq.fp8_quant_blockwise(X, return_transpose_only=True),
    "quant_method is '1x32';": lambda: hq.fp8_quant_blockwise(X, quant_method="1x32"),
    "dst_dtype is 2;": lambda: hq.rms_norm_quant(X, X[0], None, X[0, 0], X[0, 0], dst_dtype=2),
    "options.zero_point is 300;": lambda: hq.fake_quantize_per_tensor_affine(X, 1.0, 300, 0, 255),
    "scale has shape [4, 1]; it must be [1, 1]": lambda: hq.qat_symmetric_per_tensor(X, STEPS),
    "options.bit is 9;": lambda: hq.qat_asymmetric_per_group(X, STEPS, STEPS, 256, 9),
    "must fit in 32 bits": lambda: hq.qat_asymmetric_per_group(X, STEPS, STEPS, 256, 2**32 + 4),
}

TYPE_ERRORS = {
    "x has dtype torch.float64; it must be f32, f16 or bf16": lambda: hq.quantize(X.double()),
    "x has dtype uint8; it must be f32,": lambda: hq.quantize(np.ones(4, np.uint8)),
    "x has dtype object;": lambda: hq.fp8_quant(np.array([None])),
    "x has dtype <U0;": lambda: hq.fp8_quant(np.ndarray(2, "U0")),
    "x has type list; it must be a NumPy array": lambda: hq.quantize([1.0]),
    "x must be a dense tensor": lambda: hq.quantize(X.to_sparse()),
    "codes has dtype e4m3; it must be e5m2": lambda: hq.quantize(X, "e5m2", out=(CODES, STEPS)),
    "those of int4 are wider": lambda: hq.dequantize(BYTES, BYTES[:, :4], format="int4"),
    "block[1] has type str;": lambda: hq.quantize(X, block=(1, "128")),
    "out must be None or a pair": lambda: hq.quantize(X, out=CODES),
    "out must be None or a pair, (": lambda: hq.quantize_rms_norm(X, X[0], out=(CODES, STEPS, X)),
    "counts has type list;": lambda: hq.quantize(X[None], counts=[4]),
    "limit has type str;": lambda: hq.quantize_swiglu(X, "int8"),
    "residual has type float;": lambda: hq.quantize_rms_norm(X, X[0], 1e-6),
    "amax_floor has type str; it must be a number": lambda: hq.quantize(X, amax_floor="1"),
    "input_transpose has type str;": lambda: hq.fp8_quant_blockwise(X, input_transpose="no"),
    "input_transpose has type ndarray;": lambda: hq.fp8_quant_blockwise(X, 0, np.ones(2)),
    "bit has type float;": lambda: hq.qat_asymmetric_per_group(X, STEPS, STEPS, 256, 4.0),
    "scale has type Tensor;": lambda: hq.fake_quantize_per_tensor_affine(X, X[0, 0], 0, 0, 255),
}


@pytest.mark.parametrize(
    ("kind", "message"),
    [*((ValueError, text) for text in VALUE_ERRORS), *((TypeError, text) for text in TYPE_ERRORS)],
)
def test_refusal(kind, message):
    with pytest.raises(kind, match=re.escape(message)):
        (VALUE_ERRORS | TYPE_ERRORS)[message]()


@every_case
def test_a_foreign_dtype_is_named_in_any_argument(case):
    for arguments in each_tensor_replaced(
        wanting_gradients(case, case.arguments()), retyped(torch.float64)
    ):
        with pytest.raises(TypeError, match=r"has dtype torch\.float64; it must be"):
            case(*arguments)
        arrays = map_tensors(
            lambda tensor: tensor.numpy() if tensor.itemsize == 8 else to_numpy(tensor), arguments
        )
        with pytest.raises(TypeError, match="has dtype float64; it must be"):
            case(*arrays)


@every_case
def test_what_is_no_array_is_named_in_any_argument(case):
    for arguments in each_tensor_replaced(wanting_gradients(case, case.arguments()), lambda _: 1.5):
        with pytest.raises(TypeError, match="has type float; it must be a"):
            case(*arguments)


@pytest.mark.parametrize("scale", [STEPS.numpy(), None])
def test_tensors_go_only_with_tensors(scale):
    message = r"scale has type .*; it must be a PyTorch tensor"
    with pytest.raises(TypeError, match=message), torch.device("cpu"):
        hq.qat_symmetric_per_channel(X.clone().requires_grad_(), scale)


def test_arrays_go_only_with_arrays():
    with pytest.raises(TypeError, match=r"scale has type .*Tensor; it must be a NumPy array"):
        hq.qat_symmetric_per_channel(X.numpy(), STEPS)


def test_the_dispatcher_keeps_the_kind_of_error():
    with pytest.raises(ValueError, match=r"options\.eps is -1"):
        hq.qat_symmetric_per_channel(X.clone().requires_grad_(), STEPS, eps=-1)


@NEEDS_GPU
def test_mixed_devices():
    with pytest.raises(ValueError, match="scale is on device cpu; it must be on cuda:0"):
        hq.qat_symmetric_per_channel(X.cuda(), STEPS)
