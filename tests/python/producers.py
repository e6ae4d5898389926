"""The values that the fused operators quantize, from docs/operators.md in plain PyTorch."""

import formulas
import torch
from static_formulas import inverse_rms, silu_by_formula, single


def rms_norm(h, gamma, epsilon=1e-6, gamma_offset=0.0):
    normal = h.float() * inverse_rms(h.float(), epsilon)
    return (normal * (gamma.float() + single(gamma_offset))).to(h.dtype)


def swiglu(x, limit=None):
    """In 16 bits this is eager PyTorch, which is the definition."""
    gates, ups = x.unflatten(-1, (2, x.shape[-1] // 2)).unbind(-2)
    if limit is not None:
        gates, ups = gates.clamp(max=limit), ups.clamp(-limit, limit)
    silu = silu_by_formula if x.dtype == torch.float32 else torch.nn.functional.silu
    return silu(gates) * ups


def quantize_rms_norm(x, gamma, *, epsilon=1e-6, gamma_offset=0.0, return_norm=False, **options):
    y = rms_norm(x, gamma, epsilon, gamma_offset)
    return *formulas.quantize(y, **options), *([y.contiguous()] if return_norm else [])


def quantize_swiglu(x, limit=None, **options):
    return formulas.quantize(swiglu(x, limit), **options)
