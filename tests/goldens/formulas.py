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
FLT_MAX = torch.finfo(torch.float32).max

# The formats with small blocks, and the default block of each.
SMALL_BLOCK = {"mxfp8": (1, 32), "mxfp4": (1, 32), "nvfp4": (1, 16), "int4": (1, 128)}
MX_EMAX = {"mxfp8": 8, "mxfp4": 2}
MX_CARRY = {  # The first rule is the default.
    "mxfp8": {"ceil": 0x1FFFFF, "even": 0x80000, "floor": 0},
    "mxfp4": {"even": 0x200000, "ceil": 0x3FFFFF, "floor": 0},
}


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


def _pack_nibbles(nibbles):
    return (nibbles[..., 0::2] | nibbles[..., 1::2] << 4).contiguous()


def unpack_nibbles(codes):
    pairs = codes.view(torch.uint8)
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def encode_e2m1(x):
    """Pairs of codes. A NaN becomes +0."""
    nibbles = x.nan_to_num(0.0).clamp(-6, 6).numpy().astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    return _pack_nibbles(torch.from_numpy(nibbles)).view(torch.float4_e2m1fn_x2)


def decode_e2m1(codes):
    values = unpack_nibbles(codes).numpy().view(ml_dtypes.float4_e2m1fn)
    return torch.from_numpy(values.astype(np.float32))


def _decode_e8m0(exponents):
    scales = np.ldexp(1.0, exponents.int().numpy() - UE8M0_ONE)
    return torch.from_numpy(scales).masked_fill(exponents == 0xFF, math.nan).float()


def _pad_to_multiples(matrix, rows, columns, value):
    padding = (0, -matrix.shape[-1] % columns, 0, -matrix.shape[-2] % rows)
    return pad(matrix, padding, value=value)


def _block_amax(x, block):
    """The largest magnitude in each block, or NaN if the block holds one."""
    if block == "tensor":
        return _block_amax(x.reshape(1, x.numel()), "row")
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
    if block == "tensor":
        return scales.reshape(())
    if block == "row":
        return scales.reshape(*shape[:-1], 1)
    rows, columns = block
    if len(shape) > 1:
        scales = scales.repeat_interleave(rows, -2)[..., : shape[-2], :]
    return scales.repeat_interleave(columns, -1)[..., : shape[-1]]


def _swizzled_offsets(rows, columns):
    r, c = torch.arange(rows)[:, None], torch.arange(columns)
    tile = r // 128 * -(-columns // 4) + c // 4
    return (tile * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4).flatten()


def swizzle(scales):
    """One-byte scales [..., M, C] or [C] as [..., M up to 128, C up to 4]."""
    padded = _pad_to_multiples(torch.atleast_2d(scales.view(torch.uint8)), 128, 4, 0)
    swizzled = torch.empty_like(padded.flatten(-2))
    swizzled[..., _swizzled_offsets(*padded.shape[-2:])] = padded.flatten(-2)
    return swizzled.reshape(padded.shape).view(scales.dtype)


def unswizzle(scales):
    """The padding stays."""
    plain = scales.view(torch.uint8).flatten(-2)[..., _swizzled_offsets(*scales.shape[-2:])]
    return plain.reshape(scales.shape).view(scales.dtype)


def _lay_out(scales, block, scale_layout):
    if scale_layout == "plain" or (scale_layout, block) == ("scaled_mm", "tensor"):
        return scales.contiguous()
    deepgemm = scale_layout == "deepgemm"
    if not (scale_layout == "scaled_mm" or (deepgemm and block not in ("row", "tensor"))):
        raise ValueError(f"no scale layout {scale_layout!r} for the block {block!r}")
    if block == "row":
        return scales[..., None].contiguous()
    if tuple(block) == (1, 128):
        padded = _pad_to_multiples(scales, 4 if deepgemm else 1, 1, 1.0).mT.contiguous().mT
        return padded[..., : scales.shape[-2], :]
    return _pad_to_multiples(scales, 1, 1 if deepgemm else 4, 1.0).contiguous()


def _quantize_mx(x, amax, block, format, rule):
    carries = MX_CARRY[format]
    carry = carries[rule or next(iter(carries))]
    exponents = (((amax.view(torch.int32).long() + carry) >> 23) - MX_EMAX[format]).clamp(min=0)
    exponents = exponents.masked_fill(~amax.isfinite(), 0xFF)
    scaled = x * _per_element(torch.ones_like(amax) / _decode_e8m0(exponents), block, x.shape)
    codes = encode(scaled, "e4m3") if format == "mxfp8" else encode_e2m1(scaled)
    return codes, exponents.to(torch.uint8).view(torch.float8_e8m0fnu)


def _positive_or_nan(global_scale):
    g = global_scale.reshape(())
    return g.masked_fill(~(g.isfinite() & (g > 0)), math.nan)


def _quantize_nvfp4(x, amax, block, global_scale):
    g, one = _positive_or_nan(global_scale), torch.tensor(1.0)
    scales = decode(encode(amax * (g * (one / torch.tensor(6.0))), "e4m3"), "e4m3")
    factors = (one / (scales * (one / g))).clamp(max=FLT_MAX)
    factors = factors.masked_fill(~amax.isfinite(), math.nan)
    codes = encode_e2m1(x * _per_element(factors, block, x.shape))
    scales = scales.masked_fill(factors.isnan(), math.nan).masked_fill(amax == 0, 0.0)
    return codes, encode(scales, "e4m3")


def _quantize_int4(x, amax, block, dtype):
    scales = (amax / torch.full_like(amax, 7.5)).to(dtype)
    scales = scales.masked_fill(scales == 0, 1.0).masked_fill(~amax.isfinite(), math.nan)
    levels = (x / _per_element(scales.float(), block, x.shape)).round().clamp(-8, 7)
    return _pack_nibbles((levels.nan_to_num(0.0) + 8).to(torch.uint8)), scales


def _quantize_small_blocks(x, format, block, rule, scale_layout, global_scale):
    wide = x.float()
    amax = _block_amax(wide, block)
    if format == "int4":
        codes, scales = _quantize_int4(wide, amax, block, x.dtype)
    elif format == "nvfp4":
        codes, scales = _quantize_nvfp4(wide, amax, block, global_scale)
    else:
        codes, scales = _quantize_mx(wide, amax, block, format, rule)
    return codes.contiguous(), swizzle(scales) if scale_layout == "swizzled" else scales


def global_scale(x):
    """Of shape [1]."""
    amax = _block_amax(x.float(), "tensor")
    g = (torch.full_like(amax, 2688.0) / amax).clamp(max=FLT_MAX)
    return g.masked_fill((amax == 0) | ~amax.isfinite(), 1.0)


def quantize(
    x,
    format="e4m3",
    block=None,
    rule=None,
    amax_floor=0.0,
    *,
    scale_max=None,
    scale_layout="plain",
    scale=None,
    global_scale=None,
):
    if format in SMALL_BLOCK:
        block = block or SMALL_BLOCK[format]
        return _quantize_small_blocks(x, format, block, rule, scale_layout, global_scale)
    x, block, rule = x.float(), block or "row", rule or "divide"
    if scale is not None:
        scales = scale.reshape(1).masked_fill(scale.reshape(1).isnan(), math.nan)
        return encode((x / scales).reshape(x.shape), format).contiguous(), scales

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
    return _decode_e8m0(exponents)


def _format_of(codes, scales):
    if scales.dtype == torch.float8_e8m0fnu:
        return "mxfp8" if codes.dtype == torch.float8_e4m3fn else "mxfp4"
    if scales.dtype == torch.float8_e4m3fn:
        return "nvfp4"
    return {TORCH_DTYPE[name]: name for name in ("e4m3", "e5m2", "int8")}[codes.dtype]


def _decode_codes(codes, format):
    if format in ("mxfp4", "nvfp4"):
        return decode_e2m1(codes)
    if format == "int4":
        return unpack_nibbles(codes).float() - 8
    return decode(codes, "e4m3" if format == "mxfp8" else format)


def _decode_scales(scales, format, global_scale):
    if format in MX_EMAX:
        return _decode_e8m0(scales.view(torch.uint8))
    if format == "nvfp4":
        return (decode(scales, "e4m3") / _positive_or_nan(global_scale)).clamp(-FLT_MAX, FLT_MAX)
    return _unpack_ue8m0(scales) if scales.dtype == torch.int32 else scales.float()


def dequantize(
    codes,
    scales,
    block=None,
    dtype=torch.bfloat16,
    *,
    format=None,
    global_scale=None,
    scale_layout=None,
):
    """uint8 codes need their `format`."""
    format = format or _format_of(codes, scales)
    block = block or SMALL_BLOCK.get(format, "row")
    if scale_layout == "swizzled":
        scales = unswizzle(scales) if codes.dim() > 1 else unswizzle(scales)[0]
    values = _decode_codes(codes, format)
    scales = _per_element(_decode_scales(scales, format, global_scale), block, values.shape)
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
