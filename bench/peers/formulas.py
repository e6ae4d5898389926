"""Each built-in operator as one would write it in PyTorch for speed, for finite values.

They take the inputs of tests/goldens/workloads.py. Both sides of a division are tensors, since
PyTorch would otherwise use a reciprocal, and differ from the specification for that reason alone.
"""

from collections.abc import Callable
from functools import partial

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


def rms_norm_quant(
    x: Tensor, gamma: Tensor, beta: Tensor, scale: Tensor, offset: Tensor, dtype: torch.dtype
) -> Outputs:
    normal = torch.nn.functional.rms_norm(x.float(), x.shape[-1:], eps=1e-6)
    return (encode((normal * gamma + beta) / scale + offset, dtype),)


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


def _all_formulas() -> dict[str, Formula]:
    """PyTorch has no HiFloat8."""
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
    }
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
