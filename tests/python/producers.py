"""The values that the fused operators quantize, from docs/operators.md in plain PyTorch."""

import formulas
import torch
from static_formulas import RMS_NORM_RUN, ordered_sum, single

EXP_TERMS = ["0x1.6A23Fp-10", "0x1.123A0Ap-7", "0x1.5558F2p-5", "0x1.555492p-3", "0x1.FFFFFCp-2"]


def rms_norm(h, gamma, epsilon=1e-6, gamma_offset=0.0):
    wide = h.float()
    squares = ordered_sum(wide * wide, RMS_NORM_RUN)[..., None]
    mean = squares / torch.full_like(squares, h.shape[-1]) + single(epsilon)
    rstd = torch.ones_like(mean) / mean.double().sqrt().float()
    return ((wide * rstd) * (gamma.float() + single(gamma_offset))).to(h.dtype)


def _silu_of_float32(g):
    t = (-g).clamp(-20, 89)
    n = (t * float.fromhex("0x1.715476p0")).round()
    r = (t - n * float.fromhex("0x1.63p-1")) + n * float.fromhex("0x1.BD0106p-13")
    q = torch.zeros_like(r)
    for term in EXP_TERMS:
        q = q * r + float.fromhex(term)
    p = ((r * r) * q + r) + 1
    return g / (1 + (p + p) * ((n.int() + 126) << 23).view(torch.float32))


def swiglu(x, limit=None):
    """In 16 bits this is eager PyTorch, which is the definition."""
    gates, ups = x.unflatten(-1, (2, x.shape[-1] // 2)).unbind(-2)
    if limit is not None:
        gates, ups = gates.clamp(max=limit), ups.clamp(-limit, limit)
    silu = _silu_of_float32 if x.dtype == torch.float32 else torch.nn.functional.silu
    return silu(gates) * ups


def quantize_rms_norm(x, gamma, *, epsilon=1e-6, gamma_offset=0.0, return_norm=False, **options):
    y = rms_norm(x, gamma, epsilon, gamma_offset)
    return *formulas.quantize(y, **options), *([y.contiguous()] if return_norm else [])


def quantize_swiglu(x, limit=None, **options):
    return formulas.quantize(swiglu(x, limit), **options)
