"""The cases of quantize_rms_norm and quantize_swiglu, for make_goldens.py.

SwiGLU in f16 and bf16 is eager PyTorch's own. In f32, and for the order of the norm's sum, the
formulas of docs/operators.md answer, and PyTorch's own operators must be close to them.
"""

import math

import formulas
import torch
from samples import FLOATS, all_values, awkward_rows, noise
from static_formulas import inverse_rms, silu_by_formula, single
from static_goldens import gradient_for, spread
from torch.nn.functional import rms_norm, silu

# Each that is one kernel, and one that is two.
QUANTIZINGS = (
    {"format": "e4m3"},
    {"format": "int8"},
    {"format": "e4m3", "block": (1, 128), "rule": "pow2"},
    {"format": "e4m3", "scale": torch.tensor([0.013])},
    {"format": "mxfp8"},
    {"format": "nvfp4", "global_scale": torch.tensor([11.3])},
    {"format": "e5m2"},
)


def _add(goldens, operator, own_options, produced, quantizing, **named):
    codes, scales = formulas.quantize(produced, **quantizing)
    given = {name: value for name, value in quantizing.items() if torch.is_tensor(value)}
    options = {name: value for name, value in quantizing.items() if name not in given}
    goldens.add(operator, own_options | options, **named, **given, codes=codes, scales=scales)


def _add_norm(goldens, x, gamma, residual, quantizing, **options):
    epsilon = options.get("epsilon", 1e-6)
    h = x if residual is None else x + residual
    weight = gamma.float() + single(options.get("gamma_offset", 0.0))
    rstd = inverse_rms(h.float(), epsilon)
    y = ((h.float() * rstd) * weight).to(x.dtype)

    theirs = rms_norm(h.float(), h.shape[-1:], weight, epsilon).to(x.dtype)
    finite = rstd.isfinite().flatten()
    torch.testing.assert_close(y[finite], theirs[finite])

    updated = {} if residual is None else {"before": {"residual": residual}, "residual": h}
    _add(goldens, "quantize_rms_norm", options, y, quantizing, x=x, gamma=gamma, y=y, **updated)


def add_norm(goldens):
    for dtype in FLOATS.values():
        x = awkward_rows(dtype, 38)
        residual, gamma = x.roll(5, 1) * 0.75, spread(38, -2, 2)
        for quantizing in QUANTIZINGS:
            _add_norm(goldens, x, gamma.to(dtype), residual, quantizing)
        _add_norm(goldens, x, gamma, None, QUANTIZINGS[0], epsilon=0.3, gamma_offset=1.0)
        x = noise(2, 300).to(dtype)
        _add_norm(goldens, x, spread(300, -2, 2), gradient_for(x), QUANTIZINGS[2])


def _add_swiglu(goldens, gates, ups, quantizing, yardsticks=None, **options):
    x = torch.cat([gates, ups], -1)
    if "limit" in options:
        limit = options["limit"]
        gates, ups = gates.clamp(max=limit), ups.clamp(-limit, limit)
    y = (silu_by_formula(gates) if x.dtype == torch.float32 else silu(gates)) * ups
    _add(goldens, "quantize_swiglu", options, y, quantizing, x=x, yardsticks=yardsticks)


def add_swiglu(goldens):
    for dtype in FLOATS.values():
        gates, ups = awkward_rows(dtype, 38), noise(8, 38).roll(5, 1).to(dtype)
        for quantizing in QUANTIZINGS:
            _add_swiglu(goldens, gates, ups, quantizing)
        # 2.3 is a value of neither 16-bit dtype.
        for pair in ((gates, ups), (ups, gates)):
            _add_swiglu(goldens, *pair, QUANTIZINGS[0], limit=2.3)

    # A scale for each value, which is that value but for its exponent.
    ends = torch.tensor([0.0, 1e-45, 1e-38, 1e-8, 20.0, 88.7, 88.8, 89.0, 1e30, math.inf, math.nan])
    gates = torch.cat([spread(1000, -92, 22), noise(500), ends, -ends])[:, None]
    exactly = {"format": "e4m3", "scale_max": 4.0}
    _add_swiglu(goldens, gates, torch.ones_like(gates), exactly, {"silu": silu(gates)})


def add_silu_digests(goldens):
    """64-bit FNV-1a over the bits of the result for each input in turn, with 0xFFFF for a NaN."""
    for name in ("f16", "bf16"):
        results = silu(all_values(FLOATS[name]))
        digest = 0xCBF29CE484222325
        for bits in results.view(torch.int16).masked_fill(results.isnan(), -1).tolist():
            digest = (digest ^ (bits & 0xFFFF)) * 0x100000001B3 % 2**64
        goldens.digests[f"silu {name}"] = f"{digest:016x}"


ALL = (add_norm, add_swiglu, add_silu_digests)
