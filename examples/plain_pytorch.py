"""Some of halquant's functions as one would write them in PyTorch, to compare against.

They take the same arguments, and assume finite values, whole blocks and the default options.
"""

import torch
from torch import Tensor

E4M3_MAX = 448.0


def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    values = x.float()
    scales = values.abs().amax(-1, keepdim=True) / E4M3_MAX
    scales = torch.where(scales == 0, 1.0, scales)
    codes = (values / scales).clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)
    return codes, scales.squeeze(-1)


def dequantize(codes: Tensor, scales: Tensor) -> Tensor:
    return (codes.float() * scales.unsqueeze(-1)).bfloat16()


def rms_norm_quant(x: Tensor, gamma: Tensor, beta: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
    normal = torch.nn.functional.rms_norm(x.float(), x.shape[-1:], eps=1e-6)
    return ((normal * gamma + beta) / scale + offset).round().clamp(-128, 127).to(torch.int8)


def _round_straight_through(v: Tensor) -> Tensor:
    return v + (v.round() - v).detach()


def _clamp(v: Tensor, low: float, high: float) -> Tensor:
    # Whether torch.clamp passes a gradient at its bounds depends on the version.
    clamped = v.detach().clamp(low, high)
    return torch.where(clamped == v, v, clamped)


def qat_symmetric_per_channel(
    weight: Tensor, scale: Tensor, eps: float = 1e-4, min_v: float = -128.0, max_v: float = 127.0
) -> Tensor:
    step = torch.where(scale > eps, scale.float(), eps)
    return (_clamp(_round_straight_through(weight / step), min_v, max_v) * step).to(weight.dtype)


def qat_asymmetric_per_group(
    weight: Tensor,
    scale: Tensor,
    offset: Tensor,
    group_size: int = 128,
    bit: int = 4,
    eps: float = 1e-4,
    clip_val: float = 0.99,
) -> Tensor:
    step = torch.where(scale > eps, scale.float(), eps)
    half_levels = 2 ** (bit - 1)
    unit = (weight.reshape(-1, group_size).float() - offset) / (step * half_levels)
    level = _round_straight_through(_clamp(unit, -clip_val, clip_val) * half_levels - 0.5) + 0.5
    return (level * step + offset).reshape(weight.shape).to(weight.dtype)
