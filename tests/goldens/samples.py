"""Inputs that the goldens of all operators share."""

import math
import random

import torch

FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def noise(*shape):
    """Values of both signs over a few binades. Python promises to keep random()'s sequence."""
    draw = random.Random(math.prod(shape)).random
    values = [math.ldexp(draw() - 0.5, 4 - int(8 * draw())) for _ in range(math.prod(shape))]
    return torch.tensor(values).reshape(shape)


def all_values(dtype):
    return torch.arange(1 << 16, dtype=torch.int32).to(torch.int16).view(dtype)


def awkward_rows(dtype, columns):
    """Ordinary, zero, subnormal, tiny and huge rows, one with a NaN and one with an infinity."""
    limits = torch.finfo(dtype)
    subnormal = limits.tiny * limits.eps
    factors = [1.0, 0.0, subnormal, limits.tiny / 8, limits.tiny * 16, limits.max / 8, 1.0, 1.0]
    x = noise(len(factors), columns) * torch.tensor(factors)[:, None]
    x[-2, 1] = math.nan
    x[-1, -1] = -math.inf
    return x.to(dtype)
