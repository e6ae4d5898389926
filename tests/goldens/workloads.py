"""The built-in workloads, with their results from the plain formulas.

The tensors and operators here mirror bench/harness/patterns.cpp and harness/*_operators.cpp.
"""

from collections import namedtuple
from functools import partial

import formulas
import numpy as np
import static_formulas
import torch

PERIOD = 262139
BLOCKS = {"1x128": (1, 128), "128x128": (128, 128), "row": "row"}

# inputs(x) gives the tensors that go with the float values x, and outputs(*inputs) the results.
Operator = namedtuple("Operator", ["inputs", "outputs"])


def splitmix64(count):
    bits = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


BITS = splitmix64(PERIOD)
DRAWS = [((BITS >> (13 * which)) & 0x1FFF).astype(np.int32) for which in range(4)]


def repeat(period, shape):
    return torch.from_numpy(np.resize(period, shape))


def values(dtype, shape):
    bell = DRAWS[0] + DRAWS[1] - DRAWS[2] - DRAWS[3]
    period = bell * np.where(BITS >> 52 == 0, 2.0**-8, 2.0**-12)
    return repeat(period.astype(np.float32), shape).to(dtype)


def codes(shape):
    magnitude = np.max([draw % 127 for draw in DRAWS[:3]], axis=0)
    period = magnitude | ((DRAWS[3] & 1) << 7)
    return repeat(period.astype(np.uint8), shape).view(torch.float8_e4m3fn)


def scales(shape):
    return repeat(((0x800000 + (BITS >> 41)) * 2.0**-31).astype(np.float32), shape)


def zero_points(shape):
    return repeat(DRAWS[0] % 16 - 8, shape)


def of_values(formula, **options):
    return Operator(lambda x: (x,), partial(formula, **options))


def dequantize(block):
    def inputs(y):
        """The empty tensor only names the dtype of the result."""
        if block == "row":
            grid = y.shape[:1]
        else:
            grid = [-(-size // side) for size, side in zip(y.shape, block, strict=True)]
        return codes(y.shape), scales(grid), y.new_empty(0)

    return Operator(inputs, lambda q, s, like: [formulas.dequantize(q, s, block, like.dtype)])


def dynamic_operators():
    for name, block in BLOCKS.items():
        for rule in ("divide", "multiply"):
            yield f"quantize_{name}_{rule}", of_values(formulas.quantize, block=block, rule=rule)
        yield f"dequantize_{name}", dequantize(block)
    for format in ("int8", "hif8"):
        yield f"quantize_row_{format}", of_values(formulas.quantize, format=format)
    yield "fp8_quant", of_values(formulas.fp8_quant)
    yield "blockwise_1x128", of_values(formulas.fp8_quant_blockwise)
    for method in ("1x128", "128x128"):
        yield (
            f"blockwise_{method}_transposed",
            of_values(formulas.fp8_quant_blockwise, input_transpose=True, quant_method=method),
        )
    yield "encode", of_values(lambda x: [formulas.encode(x, "e4m3")])


def largest_divisor(number, limit):
    return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)


def both_passes(name, inputs, formula):
    """`formula` takes the gradient first, and gives y and then the gradients."""
    yield name, Operator(inputs, lambda x, *rest: list(formula(x, x, *rest))[:1])
    yield (
        f"{name}_backward",
        Operator(lambda x: (x, *inputs(x)), lambda *tensors: list(formula(*tensors))[1:]),
    )


def qat_per_group(group_size):
    def inputs(w):
        groups = (w.numel() // largest_divisor(w.shape[1], group_size), 1)
        return w, scales(groups), values(w.dtype, groups)

    def formula(g, w, scale, offset):
        size = w.numel() // len(scale)
        return static_formulas.qat_asymmetric_per_group(g, w, scale, offset, size, bit=8).values()

    return both_passes(f"qat_group_{group_size}", inputs, formula)


def affine_per_channel(name, inner):
    """The channels are the rows if `inner` is 0, and otherwise runs of about that many columns."""
    axis = min(inner, 1)

    def inputs(x):
        count = len(x) if inner == 0 else x.shape[1] // largest_divisor(x.shape[1], inner)
        return x, scales(count), zero_points(count)

    def formula(g, x, scale, zero_point):
        g, x = (tensor.unflatten(axis, (len(scale), -1)) for tensor in (g, x))
        return static_formulas.per_channel_affine(g, x, scale, zero_point, axis, -128, 127)

    return both_passes(f"affine_{name}", inputs, formula)


def affine_per_tensor(g, x):
    one_channel = (torch.tensor([0.01]), torch.tensor([100]), 0, 0, 255)
    return static_formulas.per_channel_affine(g[None], x[None], *one_channel)


def rms_norm_quant(format):
    def inputs(x):
        per_column = values(x.dtype, x.shape[1])
        return x, per_column, per_column, scales(1), values(x.dtype, 1)

    return Operator(
        inputs, lambda *tensors: [static_formulas.rms_norm_quant(*tensors, dst_dtype=format)]
    )


def static_operators():
    yield from both_passes(
        "qat_per_tensor",
        lambda w: (w, scales((1, 1))),
        lambda *tensors: static_formulas.qat_symmetric_per_tensor(*tensors).values(),
    )
    yield from both_passes(
        "qat_per_channel",
        lambda w: (w, scales((len(w), 1))),
        lambda *tensors: static_formulas.qat_symmetric_per_channel(*tensors).values(),
    )
    for size in (32, 128, 256):
        yield from qat_per_group(size)
    yield from both_passes("affine_per_tensor", lambda x: (x,), affine_per_tensor)
    for name, inner in (("first_axis", 0), ("last_axis", 1), ("short_inner", 9)):
        yield from affine_per_channel(name, inner)
    for format in ("int8", "e4m3", "e5m2", "hif8"):
        yield f"rms_norm_quant_{format}", rms_norm_quant(format)


OPERATORS = dict([*dynamic_operators(), *static_operators()])
