"""The formulas of docs/operators.md for RMSNorm, SiLU, affine fake quantization and QAT.

As in formulas.py, both sides of a division are always tensors.
"""

import torch
from formulas import encode
from torch.nn.functional import pad

QAT_RUN = 128
RMS_NORM_RUN = 16384
TERMS_A_PIECE = 8192


def _cut(terms, length):
    """Splits the last dimension into runs, and pads the last run with zeros."""
    padded = pad(terms, (0, -terms.shape[-1] % length))
    return padded.reshape(*terms.shape[:-1], padded.shape[-1] // length, length)


def ordered_sum(terms, run=QAT_RUN):
    """Over the last dimension: a tree in each run, and a compensated sum of the runs."""
    # Zeros fill a tree and change nothing, so a short one will do for a short row.
    level = _cut(terms, min(run, 1 << terms.shape[-1].bit_length()))
    while level.shape[-1] > 1:
        level = level[..., 0::2] + level[..., 1::2]
    hi = lo = terms.new_zeros(terms.shape[:-1])
    for r in level[..., 0].unbind(-1):
        t = hi + r
        v = t - hi
        lo = lo + ((hi - (t - v)) + (r - v))
        hi = t
    return torch.where(lo.isfinite(), hi + lo, hi)


def single(number):
    return torch.tensor(number, dtype=torch.float32)


def _clamp(v, low, high):
    return torch.where(v < low, low, torch.where(high < v, high, v))


def inverse_rms(x, epsilon):
    squares = ordered_sum(x * x, RMS_NORM_RUN)[..., None]
    mean = squares / torch.full_like(squares, x.shape[-1]) + single(epsilon)
    # Rounding a float64 root gives the correct float32 one, which PyTorch's own need not be.
    rstd = torch.ones_like(mean) / mean.double().sqrt().float()
    return rstd.masked_fill(~squares.isfinite(), torch.nan)


def rms_norm_quant(x, gamma, beta, scale, offset, epsilon=1e-6, dst_dtype="int8"):
    x = x.float()
    y = (x * inverse_rms(x, epsilon)) * gamma.float().flatten()
    if beta is not None:
        y = y + beta.float().flatten()
    return encode(y / scale.float().flatten().expand_as(y) + offset.float().flatten(), dst_dtype)


def silu_by_formula(g):
    exact = float.fromhex
    t = (-g).clamp(-20, 89)
    n = (t * exact("0x1.715476p0")).round()
    r = (t - n * exact("0x1.63p-1")) + n * exact("0x1.BD0106p-13")
    q = single(exact("0x1.6A23Fp-10"))
    for term in ("0x1.123A0Ap-7", "0x1.5558F2p-5", "0x1.555492p-3", "0x1.FFFFFCp-2"):
        q = q * r + exact(term)
    p = ((r * r) * q + r) + 1
    return g / (1 + (p + p) * (n.double() - 1).exp2().float())


def per_channel_affine(dy, x, scale, zero_point, axis, quant_min, quant_max):
    """Returns y and dx."""
    along_axis = [1] * x.dim()
    along_axis[axis] = len(scale)
    scale, zero = scale.reshape(along_axis), zero_point.float().reshape(along_axis)
    low, high = single(quant_min), single(quant_max)
    scaled = x.float() * (torch.ones_like(scale) / scale)
    q = (scaled + zero).round() if zero_point.is_floating_point() else scaled.round() + zero
    y = (torch.where(q.isnan(), low, _clamp(q, low, high)) - zero) * scale
    dx = dy.float() * ((low <= q) & (q <= high))
    return y.to(x.dtype), dx.to(x.dtype)


def _step(scale, eps):
    live = scale.float() > single(eps)
    return live, torch.where(live, scale.float(), single(eps))


def _symmetric(total, g, weight, scale, eps=1e-4, min_v=-128.0, max_v=127.0):
    live, p = _step(scale, eps)
    low, high = single(min_v), single(max_v)
    n = weight.float() / p.expand_as(weight)
    r = n.round()
    q = _clamp(r, low, high)
    inside = (low <= r) & (r <= high)
    dscale = total(g.float() * (q - torch.where(inside, n, 0.0))).reshape(scale.shape)
    return {
        "y": ((q + 0.0) * p).to(weight.dtype),
        "dw": torch.where(inside, g, 0.0),
        "dscale": torch.where(live, dscale, 0.0).to(scale.dtype),
    }


def qat_symmetric_per_channel(g, weight, scale, **options):
    """Like the other two, returns the forward and the backward results, by name."""
    return _symmetric(ordered_sum, g, weight, scale, **options)


def qat_symmetric_per_tensor(g, weight, scale, **options):
    def total(terms):
        return ordered_sum(ordered_sum(_cut(terms.flatten(), TERMS_A_PIECE)))

    return _symmetric(total, g, weight, scale, **options)


def qat_asymmetric_per_group(
    g, weight, scale, offset, group_size=128, bit=4, eps=1e-4, clip_val=0.99
):
    live, p = _step(scale, eps)
    levels, clip = 2.0 ** (bit - 1), single(clip_val)
    w, g = (tensor.float().reshape(len(scale), group_size) for tensor in (weight, g))
    u = (w - offset.float()) / (p * levels).expand_as(w)
    inside = u.abs() <= clip
    k = (_clamp(u, -clip, clip) * levels - 0.5).round() + 0.5
    dscale = ordered_sum(g * (k - torch.where(inside, u * levels, 0.0)))[:, None]
    return {
        "y": (k * p + offset.float()).to(weight.dtype).reshape(weight.shape),
        "dw": torch.where(inside, g, 0.0).to(weight.dtype).reshape(weight.shape),
        "dscale": torch.where(live, dscale, 0.0).to(scale.dtype),
        "doffset": ordered_sum(torch.where(inside, 0.0, g))[:, None].to(offset.dtype),
    }
