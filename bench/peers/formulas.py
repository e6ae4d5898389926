"""Each built-in operator as one would write it in PyTorch for speed, for finite values.

They take the inputs of tests/goldens/workloads.py. Both sides of a division are tensors, since
PyTorch would otherwise use a reciprocal, and differ from the specification for that reason alone.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

Outputs = tuple[Tensor, ...]
Formula = Callable[..., Outputs]
Block = tuple[int, int] | None  # None for the whole row

E4M3 = torch.float8_e4m3fn
LARGEST = {E4M3: 448.0, torch.float8_e5m2: 57344.0, torch.int8: 127.0}
EPS = 1e-4
HALF_LEVELS = 128
CLIP = 0.99


class Scheme(NamedTuple):
    """A format with small blocks."""

    format: str
    columns: int
    swizzled: bool = False


# By what follows `quantize_` or `dequantize_` in an operator's name.
SCHEMES = {
    "mxfp8": Scheme("mxfp8", 32),
    "mxfp8_swizzled": Scheme("mxfp8", 32, swizzled=True),
    "mxfp4": Scheme("mxfp4", 32),
    "mxfp4_swizzled": Scheme("mxfp4", 32, swizzled=True),
    "nvfp4": Scheme("nvfp4", 16),
    "nvfp4_swizzled": Scheme("nvfp4", 16, swizzled=True),
    "int4": Scheme("int4", 128),
    "int4_1x64": Scheme("int4", 64),
    "int4_1x32": Scheme("int4", 32),
}


def encode(values: Tensor, dtype: torch.dtype = E4M3) -> Tensor:
    if dtype == torch.int8:
        return values.round().clamp(-128, 127).to(dtype)
    return values.clamp(-LARGEST[dtype], LARGEST[dtype]).to(dtype)


def _in_blocks(x: Tensor, block: Block) -> Tensor:
    """[row of blocks, row, block, column]"""
    rows, columns = block or (1, x.shape[1])
    padding = (0, -x.shape[1] % columns, 0, -x.shape[0] % rows)
    if any(padding):
        x = pad(x, padding)
    return x.reshape(len(x) // rows, rows, -1, columns)


def _as_matrix(blocks: Tensor, like: Tensor) -> Tensor:
    return blocks.flatten(2).flatten(0, 1)[: like.shape[0], : like.shape[1]].contiguous()


def quantize(
    x: Tensor, block: Block, rule: str, dtype: torch.dtype = E4M3, floor: float = 1e-30
) -> Outputs:
    blocks = _in_blocks(x, block)
    amax = blocks.abs().amax((1, 3), keepdim=True).float().clamp(min=floor)
    largest = torch.full_like(amax, LARGEST[dtype])
    if rule == "divide":
        scales = amax / largest
        scaled = blocks / scales
    else:
        factors = largest / amax
        if rule == "pow2":
            factors = (factors.view(torch.int32) & 0x7F800000).view(torch.float32)
        scales = factors.reciprocal()
        scaled = blocks * factors
    return _as_matrix(encode(scaled, dtype), x), scales[:, 0, :, 0]


def blockwise(x: Tensor, block: tuple[int, int], transposed: bool) -> Outputs:
    def laid_out(scales: Tensor) -> Tensor:
        rows = -len(scales) % 4 if block[0] == 1 else 0
        return (pad(scales, (0, 0, 0, rows), value=1.0) if rows else scales).T.contiguous()

    codes, scales = quantize(x, block, "pow2")
    if not transposed:
        return codes, laid_out(scales)
    # Tiles are the same either way round.
    codes_t, scales_t = quantize(x.T, block, "pow2") if block[0] == 1 else (codes.T, scales.T)
    return codes, laid_out(scales), codes_t.contiguous(), laid_out(scales_t)


def dequantize(codes: Tensor, scales: Tensor, like: Tensor, block: Block) -> Outputs:
    blocks = _in_blocks(codes.float(), block)
    factors = scales.reshape(len(blocks), 1, -1, 1)
    return (_as_matrix((blocks * factors).to(like.dtype), codes),)


def _tensor_amax(x: Tensor) -> Tensor:
    return x.abs().amax().float().reshape(1)


def quantize_tensor(x: Tensor, scale: Tensor | None = None) -> Outputs:
    if scale is None:
        amax = _tensor_amax(x).clamp(min=1e-30)
        scale = amax / torch.full_like(amax, LARGEST[E4M3])
    return encode(x / scale), scale


def global_scale(x: Tensor) -> Outputs:
    amax = _tensor_amax(x)
    return (torch.full_like(amax, 2688.0) / amax,)


def _encode_e2m1(values: Tensor) -> Tensor:
    """The code is concave in the magnitude, so it is the least of its three straight pieces."""
    size = values.abs()
    code = (size * 2).round().minimum(size.round() + 2).minimum((size * 0.5).round() + 4)
    return code.clamp(max=7).to(torch.uint8) | (values.signbit().to(torch.uint8) << 3)


def _decode_e2m1(nibbles: Tensor) -> Tensor:
    code = (nibbles & 7).float()
    size = torch.maximum(torch.maximum(code * 0.5, code - 2), code * 2 - 8)
    return torch.where(nibbles >= 8, -size, size)


def _unpack(pairs: Tensor) -> Tensor:
    """A broadcast fuses with what follows it, but on a CPU that is not vectorized."""
    if not pairs.is_cuda:
        return torch.stack([pairs & 15, pairs >> 4], -1).flatten(1)
    shifts = torch.arange(0, 8, 4, dtype=torch.uint8, device=pairs.device)
    return ((pairs[..., None] >> shifts) & 15).flatten(1)


def _power_of_two(biased_exponents: Tensor) -> Tensor:
    return (biased_exponents.int() << 23).view(torch.float32)


def _swizzle(scales: Tensor) -> Tensor:
    padding = (0, -scales.shape[1] % 4, 0, -len(scales) % 128)
    plain = pad(scales.view(torch.uint8), padding) if any(padding) else scales.view(torch.uint8)
    tiles = plain.reshape(len(plain) // 128, 4, 32, -1, 4).permute(0, 3, 2, 1, 4)
    return tiles.reshape(plain.shape).view(scales.dtype)


def _unswizzle(scales: Tensor) -> Tensor:
    tiles = scales.view(torch.uint8).reshape(len(scales) // 128, -1, 32, 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(scales.shape).view(scales.dtype)


def quantize_small_blocks(x: Tensor, *global_scales: Tensor, scheme: Scheme) -> Outputs:
    blocks = _in_blocks(x, (1, scheme.columns))
    amax = blocks.abs().amax(3, keepdim=True).float()
    if scheme.format == "int4":
        scales = (amax / torch.full_like(amax, 7.5)).clamp(min=1e-4).to(x.dtype)
        codes = ((blocks / scales.float()).round().clamp(-8, 7) + 8).to(torch.uint8)
    elif scheme.format == "nvfp4":
        [g] = global_scales
        scales = encode(amax * (g * (1 / 6)))
        factors = (scales.float() * g.reciprocal()).reciprocal().clamp(max=3e38)
        codes = _encode_e2m1(blocks * factors)
    else:
        carry, emax = (0x1FFFFF, 8) if scheme.format == "mxfp8" else (0x200000, 2)
        exponents = (((amax.view(torch.int32) + carry) >> 23) - emax).clamp(min=0)
        scaled = blocks * _power_of_two(254 - exponents)
        codes = encode(scaled) if scheme.format == "mxfp8" else _encode_e2m1(scaled)
        scales = exponents.to(torch.uint8)
    codes, scales = _as_matrix(codes, x), scales[:, 0, :, 0]
    if scheme.format != "mxfp8":
        codes = codes[:, 0::2] | (codes[:, 1::2] << 4)
    return codes, _swizzle(scales) if scheme.swizzled else scales


def dequantize_small_blocks(
    codes: Tensor, scales: Tensor, like: Tensor, *global_scales: Tensor, scheme: Scheme
) -> Outputs:
    if scheme.format == "int4":
        values = _unpack(codes).float() - 8
    else:
        values = codes if scheme.format == "mxfp8" else _decode_e2m1(_unpack(codes))
    if scheme.swizzled:
        scales = _unswizzle(scales)[: len(values), : -(-values.shape[1] // scheme.columns)]
    factors = _power_of_two(scales) if scheme.format.startswith("mx") else scales.float()
    if scheme.format == "nvfp4":
        factors = factors / global_scales[0]
    return dequantize(values, factors, like, (1, scheme.columns))


def rms_norm_quant(
    x: Tensor, gamma: Tensor, beta: Tensor, scale: Tensor, offset: Tensor, dtype: torch.dtype
) -> Outputs:
    normal = torch.nn.functional.rms_norm(x.float(), x.shape[-1:], eps=1e-6)
    return (encode((normal * gamma + beta) / scale + offset, dtype),)


def _in_columns(x: Tensor) -> Outputs:
    codes, scales = quantize(x, (1, 128), "divide")
    return codes, scales.T.contiguous()


# By the end of a fused operator's name. A given or a global scale follows y.
SERVED: dict[str, Formula] = {
    "given": quantize_tensor,
    "row": partial(quantize, block=None, rule="divide"),
    "1x128": _in_columns,
    "row_int8": partial(quantize, block=None, rule="divide", dtype=torch.int8),
    "mxfp8": partial(quantize_small_blocks, scheme=SCHEMES["mxfp8"]),
    "nvfp4": partial(quantize_small_blocks, scheme=SCHEMES["nvfp4"]),
    "mxfp4": partial(quantize_small_blocks, scheme=SCHEMES["mxfp4"]),
}


def norm(x: Tensor, gamma: Tensor, *scale: Tensor, then: Formula) -> Outputs:
    return then(torch.nn.functional.rms_norm(x, gamma.shape, gamma, 1e-6), *scale)


def add_norm(x: Tensor, gamma: Tensor, residual: Tensor, *scale: Tensor, then: Formula) -> Outputs:
    return *norm(residual.add_(x), gamma, *scale, then=then), residual


def swiglu(x: Tensor, *scale: Tensor, then: Formula) -> Outputs:
    gates, ups = x.chunk(2, -1)
    return then(torch.nn.functional.silu(gates) * ups, *scale)


def _affine_levels(x: Tensor, scale: Tensor, zero: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The levels, in runs that share a channel, and the scale to go with them."""
    runs = x.reshape(1 if axis == 0 else len(x), len(scale), -1)
    return (runs * scale.reciprocal()[:, None]).round() + zero[:, None], scale[:, None]


def affine(x: Tensor, scale: Tensor, zero: Tensor, axis: int) -> Outputs:
    levels, step = _affine_levels(x, scale, zero, axis)
    return (((levels.clamp(-128, 127) - zero[:, None]) * step).to(x.dtype),)


def affine_backward(g: Tensor, x: Tensor, scale: Tensor, zero: Tensor, axis: int) -> Outputs:
    levels, _ = _affine_levels(x, scale, zero, axis)
    return (g * ((levels >= -128) & (levels <= 127)).view_as(g),)


def affine_per_tensor(x: Tensor) -> Outputs:
    return (((((x.float() * 100).round() + 100).clamp(0, 255) - 100) * 0.01).to(x.dtype),)


def affine_per_tensor_backward(g: Tensor, x: Tensor) -> Outputs:
    levels = (x.float() * 100).round() + 100
    return (g * ((levels >= 0) & (levels <= 255)),)


def qat(w: Tensor, scale: Tensor) -> Outputs:
    step = scale.clamp(min=EPS)
    return ((((w / step).round().clamp(-128, 127) + 0.0) * step).to(w.dtype),)


def qat_backward(g: Tensor, w: Tensor, scale: Tensor) -> Outputs:
    ratio = w / scale.clamp(min=EPS)
    levels = ratio.round().clamp(-128, 127)
    inside = levels == ratio.round()
    terms = g * (levels - torch.where(inside, ratio, 0))
    total = terms.sum() if scale.numel() == 1 else terms.sum(1, keepdim=True)
    return torch.where(inside, g, 0), torch.where(scale > EPS, total, 0)


def _group_levels(w: Tensor, scale: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    unit = (w.view(len(scale), -1).float() - offset) / (scale.clamp(min=EPS) * HALF_LEVELS)
    return unit, (unit.clamp(-CLIP, CLIP) * HALF_LEVELS - 0.5).round() + 0.5


def qat_group(w: Tensor, scale: Tensor, offset: Tensor) -> Outputs:
    _, levels = _group_levels(w, scale, offset)
    return ((levels * scale.clamp(min=EPS) + offset).to(w.dtype),)


def qat_group_backward(g: Tensor, w: Tensor, scale: Tensor, offset: Tensor) -> Outputs:
    unit, levels = _group_levels(w, scale, offset)
    g = g.view_as(unit)
    inside = unit.abs() <= CLIP
    dscale = (g * (levels - torch.where(inside, unit * HALF_LEVELS, 0))).sum(1, keepdim=True)
    doffset = torch.where(inside, 0, g).sum(1, keepdim=True)
    return torch.where(inside, g, 0), torch.where(scale > EPS, dscale, 0), doffset


def quantize_rearranged(x: Tensor, block: Block) -> Outputs:
    return quantize(x.contiguous().flatten(0, -2), block, "divide")


def with_transpose(x: Tensor, quantized: Formula) -> Outputs:
    return *quantized(x), *quantized(x.T.contiguous())


def _all_formulas() -> dict[str, Formula]:
    """PyTorch has no HiFloat8, and cannot leave out rows by counts on the device."""
    found: dict[str, Formula] = {
        "encode": lambda x: (encode(x),),
        "fp8_quant": lambda x: quantize(x, None, "divide", floor=1e-4)[::-1],
        "quantize_row_int8": partial(quantize, block=None, rule="divide", dtype=torch.int8),
        "blockwise_1x128": partial(blockwise, block=(1, 128), transposed=False),
        "blockwise_1x128_transposed": partial(blockwise, block=(1, 128), transposed=True),
        "blockwise_128x128_transposed": partial(blockwise, block=(128, 128), transposed=True),
        "rms_norm_quant_int8": partial(rms_norm_quant, dtype=torch.int8),
        "rms_norm_quant_e4m3": partial(rms_norm_quant, dtype=E4M3),
        "rms_norm_quant_e5m2": partial(rms_norm_quant, dtype=torch.float8_e5m2),
        "affine_per_tensor": affine_per_tensor,
        "affine_per_tensor_backward": affine_per_tensor_backward,
        "quantize_tensor_given": quantize_tensor,
        "quantize_tensor_measured": quantize_tensor,
        "dequantize_tensor": lambda codes, scale, like: ((codes.float() * scale).to(like.dtype),),
        "global_scale": global_scale,
        "quantize_1x128_scaled_mm": _in_columns,
    }
    for name, block in {"row": None, "128x128": (128, 128)}.items():
        found[f"quantize_{name}_transposed"] = partial(quantize_rearranged, block=block)
    found["quantize_heads"] = partial(quantize_rearranged, block=None)
    by_row = partial(quantize, block=None, rule="divide")
    found["quantize_row_with_transpose"] = partial(with_transpose, quantized=by_row)
    found["quantize_tensor_with_transpose"] = partial(with_transpose, quantized=quantize_tensor)
    for weights in ("tiny", "softmax"):
        found[f"qat_per_channel_backward_{weights}"] = qat_backward
    for name, then in SERVED.items():
        found[f"swiglu_{name}"] = partial(swiglu, then=then)
        if name in ("given", "row"):
            found[f"norm_{name}"] = partial(norm, then=then)
        if name != "given":
            found[f"add_norm_{name}"] = partial(add_norm, then=then)
    for name, scheme in SCHEMES.items():
        found[f"quantize_{name}"] = partial(quantize_small_blocks, scheme=scheme)
        found[f"dequantize_{name}"] = partial(dequantize_small_blocks, scheme=scheme)
    for name, block in {"row": None, "1x128": (1, 128), "128x128": (128, 128)}.items():
        found[f"dequantize_{name}"] = partial(dequantize, block=block)
        for rule in ("divide", "multiply"):
            found[f"quantize_{name}_{rule}"] = partial(quantize, block=block, rule=rule)
    for name, axis in {"first_axis": 0, "last_axis": 1, "short_inner": 1}.items():
        found[f"affine_{name}"] = partial(affine, axis=axis)
        found[f"affine_{name}_backward"] = partial(affine_backward, axis=axis)
    for name in ("qat_per_tensor", "qat_per_channel"):
        found |= {name: qat, f"{name}_backward": qat_backward}
    for name in ("qat_group_32", "qat_group_128", "qat_group_256"):
        found |= {name: qat_group, f"{name}_backward": qat_group_backward}
    return found


FORMULAS = _all_formulas()
