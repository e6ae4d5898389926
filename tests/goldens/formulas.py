"""The dynamic quantization formulas of docs/operators.md in plain PyTorch, on the CPU.

Shares no code with halquant. Both sides of a division are always tensors: PyTorch computes
`number / tensor` with a reciprocal, which rounds differently.
"""

import math

import en_dtypes
import ml_dtypes
import numpy as np
import torch
from torch.nn.functional import pad

LARGEST = {"e4m3": 448.0, "e5m2": 57344.0, "hif8": 32768.0, "int8": 127.0}
DEFAULT_SCALE_MAX = LARGEST | {"hif8": 15.0}
NAN_CODE = {"e4m3": 0x7F, "e5m2": 0x7F, "hif8": 0x80, "int8": 0}
TORCH_DTYPE = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "hif8": torch.uint8,
    "int8": torch.int8,
}
NUMPY_DTYPE = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "hif8": en_dtypes.hifloat8,
    "int8": np.int8,
}
LARGEST_MULTIPLIER = float.fromhex("0x1.FEp127")
UE8M0_ONE = 127


def encode(x, format):
    """The saturating cast. It clamps first, because each package overflows in its own way."""
    x = x.float()
    if format == "int8":
        clamped = x.round().clamp(-128, 127)
    else:
        clamped = x.clamp(-LARGEST[format], LARGEST[format])
    codes = clamped.nan_to_num(0.0).numpy().astype(NUMPY_DTYPE[format]).view(np.uint8)
    codes = torch.from_numpy(codes).masked_fill(x.isnan(), NAN_CODE[format])
    return codes.view(TORCH_DTYPE[format])


def decode(codes, format):
    values = codes.view(torch.uint8).numpy().view(NUMPY_DTYPE[format])
    return torch.from_numpy(values.astype(np.float32))


def _pad_to_multiples(matrix, rows, columns, value):
    padding = (0, -matrix.shape[-1] % columns, 0, -matrix.shape[-2] % rows)
    return pad(matrix, padding, value=value)


def _block_amax(x, block):
    """The largest magnitude in each block, or NaN if the block holds one."""
    if block == "row":
        return pad(x.abs(), (0, 1)).amax(-1)  # the extra zero is for rows of length 0
    if x.dim() == 1:
        return _block_amax(x[None], block)[0]
    rows, columns = block
    padded = _pad_to_multiples(x.abs(), rows, columns, 0.0)
    *batch, height, width = padded.shape
    return padded.reshape(*batch, height // rows, rows, width // columns, columns).amax((-3, -1))


def _per_element(scales, block, shape):
    """Repeats each block's value over a tensor of this shape, and drops any padding."""
    if block == "row":
        return scales.reshape(*shape[:-1], 1)
    rows, columns = block
    if len(shape) > 1:
        scales = scales.repeat_interleave(rows, -2)[..., : shape[-2], :]
    return scales.repeat_interleave(columns, -1)[..., : shape[-1]]


def _lay_out(scales, block, scale_layout):
    if scale_layout == "plain":
        return scales.contiguous()
    if scale_layout not in ("scaled_mm", "deepgemm") or (scale_layout, block) == (
        "deepgemm",
        "row",
    ):
        raise ValueError(f"no scale layout {scale_layout!r} for the block {block!r}")
    deepgemm = scale_layout == "deepgemm"
    if block == "row":
        return scales[..., None].contiguous()
    if tuple(block) == (1, 128):
        padded = _pad_to_multiples(scales, 4 if deepgemm else 1, 1, 1.0).mT.contiguous().mT
        return padded[..., : scales.shape[-2], :]
    return _pad_to_multiples(scales, 1, 1 if deepgemm else 4, 1.0).contiguous()


def quantize(
    x,
    format="e4m3",
    block="row",
    rule="divide",
    amax_floor=0.0,
    *,
    scale_max=None,
    scale_layout="plain",
):
    x = x.float()
    amax = _block_amax(x, block).maximum(torch.tensor(amax_floor, dtype=torch.float32))
    target = torch.full_like(amax, DEFAULT_SCALE_MAX[format] if scale_max is None else scale_max)
    poisoned = ~amax.isfinite()

    if rule == "divide":
        scales = amax / target
        scales = scales.masked_fill(scales == 0, 1.0).masked_fill(poisoned, math.nan)
        scaled = x / _per_element(scales, block, x.shape)
    elif rule in ("multiply", "pow2"):
        multiplier = target / amax
        multiplier = multiplier.masked_fill(multiplier.isinf(), LARGEST_MULTIPLIER)
        multiplier = multiplier.masked_fill(amax == 0, 1.0)
        if rule == "pow2":
            multiplier = (multiplier.view(torch.int32) & 0x7F800000).view(torch.float32)
        scales = (torch.ones_like(multiplier) / multiplier).masked_fill(poisoned, math.nan)
        scaled = x * _per_element(multiplier.masked_fill(poisoned, math.nan), block, x.shape)
    else:
        raise ValueError(f"no rule {rule!r}")

    return encode(scaled, format).contiguous(), _lay_out(scales, block, scale_layout)


def _pack_ue8m0(scales):
    exponents = (scales.view(torch.int32) >> 23) & 0xFF
    exponents = _pad_to_multiples(exponents, 1, 4, UE8M0_ONE)
    return sum(exponents[..., byte::4] << (8 * byte) for byte in range(4))


def _unpack_ue8m0(words):
    exponents = torch.stack([(words >> (8 * byte)) & 0xFF for byte in range(4)], -1).flatten(-2)
    scales = np.ldexp(1.0, exponents.numpy() - UE8M0_ONE)
    return torch.from_numpy(scales).masked_fill(exponents == 0xFF, math.nan).float()


def dequantize(codes, scales, block="row", dtype=torch.bfloat16, *, format=None):
    if format is None:
        format = {TORCH_DTYPE[name]: name for name in ("e4m3", "e5m2", "int8")}[codes.dtype]
    if scales.dtype == torch.int32:
        scales = _unpack_ue8m0(scales)
    values, scales = decode(codes, format), _per_element(scales, block, codes.shape)
    y, largest = (values * scales).to(dtype), torch.finfo(dtype).max
    return torch.where(values.isfinite() & scales.isfinite(), y.clamp(-largest, largest), y)


def fp8_quant(x):
    codes, scales = quantize(x, "e4m3", "row", "divide", 1e-4)
    return scales, codes


def fp8_quant_blockwise(
    x,
    epsilon=0.0,
    input_transpose=False,
    output_scale_transpose=True,
    return_transpose_only=False,
    using_pow2_scale=True,
    using_ue8m0_scale=False,
    quant_method="1x128",
    output_type="e4m3",
):
    if return_transpose_only and not input_transpose:
        raise ValueError("return_transpose_only needs input_transpose")
    block = {"1x128": (1, 128), "128x128": (128, 128)}[quant_method]
    rule = "pow2" if using_pow2_scale or using_ue8m0_scale else "multiply"

    def pair(matrix):
        codes, scales = quantize(matrix, output_type, block, rule, epsilon)
        one = 1.0
        if using_ue8m0_scale:
            scales = _pack_ue8m0(scales.repeat_interleave(block[0], 0)[: len(matrix)])
            one = UE8M0_ONE * 0x01010101
        if output_scale_transpose:
            has_every_row = using_ue8m0_scale or block[0] == 1
            scales = _pad_to_multiples(scales, 4 if has_every_row else 1, 1, one).T
        return codes, scales.contiguous()

    direct = () if return_transpose_only else pair(x)
    transposed = pair(x.T.contiguous()) if input_transpose else ()
    return direct + transposed
