"""The built-in workloads, with their results from the plain formulas.

The tensors and operators here mirror patterns.cpp and *_operators.cpp in bench/harness.
"""

import math
from collections import namedtuple
from functools import partial

import formulas
import numpy as np
import static_formulas
import torch
from torch.nn.functional import silu

PERIOD = 262139
BLOCKS = {"1x128": (1, 128), "128x128": (128, 128), "row": "row"}
OTHER_BLOCKS = {"int4": [(1, 64), (1, 32)]}
GIVEN_SCALE = torch.tensor([64 / 448])
GLOBAL_SCALE = torch.tensor([2688 / 64])

# inputs(x) gives the tensors that go with the float values x, and outputs(*inputs) the results.
Operator = namedtuple("Operator", ["inputs", "outputs", "columns_multiple"], defaults=[1])


def splitmix64(indices):
    bits = (indices + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def draws(bits):
    return [((bits >> (13 * which)) & 0x1FFF).astype(np.int32) for which in range(4)]


def normal_values(bits):
    a, b, c, d = draws(bits)
    return ((a + b - c - d) * np.where(bits >> 52 == 0, 2.0**-8, 2.0**-12)).astype(np.float32)


BITS = splitmix64(np.arange(PERIOD, dtype=np.uint64))
DRAWS = draws(BITS)
VALUES = normal_values(BITS)
ADDENDS = normal_values(splitmix64(BITS)) / 8
TINY_VALUES = np.ldexp(VALUES, -100)
PROBABILITIES = np.ldexp(abs(VALUES), -6 - draws(splitmix64(BITS))[0] % 128)


def repeat(period, shape, dtype=None):
    count = math.prod(np.atleast_1d(shape).tolist())
    periods = torch.as_tensor(period[:count]).to(dtype).repeat(-(-count // PERIOD))
    return periods[:count].view(shape)


def values(dtype, shape):
    return repeat(VALUES, shape, dtype)


def codes(shape):
    magnitude = np.max([draw % 127 for draw in DRAWS[:3]], axis=0)
    period = magnitude | ((DRAWS[3] & 1) << 7)
    return repeat(period.astype(np.uint8), shape).view(torch.float8_e4m3fn)


def scales(shape):
    return repeat(((0x800000 + (BITS >> 41)) * 2.0**-31).astype(np.float32), shape)


def bytes_from(first, count, shape):
    return repeat((first + DRAWS[0] % count).astype(np.uint8), shape)


def zero_points(shape):
    return repeat(DRAWS[0] % 16 - 8, shape)


def of_values(formula, **options):
    return Operator(lambda x: (x,), partial(formula, **options))


def dequantize(block):
    def inputs(y):
        """The empty tensor only names the dtype of the result."""
        if block == "tensor":
            grid = 1
        elif block == "row":
            grid = y.shape[:1]
        else:
            grid = [-(-size // side) for size, side in zip(y.shape, block, strict=True)]
        return codes(y.shape), scales(grid), y.new_empty(0)

    return Operator(inputs, lambda q, s, like: [formulas.dequantize(q, s, block, like.dtype)])


def as_bytes(tensor):
    """PyTorch can do little with these two dtypes, and less when it compiles."""
    opaque = (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
    return tensor.view(torch.uint8) if tensor.dtype in opaque else tensor


def both_ways(name, format, block, layout):
    """A global scale follows the tensors that it belongs to."""
    per_byte = 1 if format == "mxfp8" else 2
    extra = (GLOBAL_SCALE,) if format == "nvfp4" else ()
    options = {"format": format, "block": block, "scale_layout": layout}

    def quantized(x, global_scale=None):
        return list(map(as_bytes, formulas.quantize(x, global_scale=global_scale, **options)))

    def codes_and_scales(y):
        rows, columns = y.shape
        grid = (rows, -(-columns // block[1]))
        if layout == "swizzled":
            grid = (rows + -rows % 128, grid[1] + -grid[1] % 4)
        if format == "int4":
            s = scales(grid).to(y.dtype)
        elif format == "nvfp4":
            s = bytes_from(0x60, 31, grid).view(torch.float8_e4m3fn)
        else:
            s = bytes_from(117, 8, grid)
        q = codes(y.shape) if per_byte == 1 else bytes_from(0, 256, (rows, columns // 2))
        return q, s, y.new_empty(0), *extra

    def dequantized(q, s, like, global_scale=None):
        return [formulas.dequantize(q, s, dtype=like.dtype, global_scale=global_scale, **options)]

    yield f"quantize_{name}", Operator(lambda x: (x, *extra), quantized, per_byte)
    yield f"dequantize_{name}", Operator(codes_and_scales, dequantized, per_byte)


def small_block_operators():
    for format, block in formulas.SMALL_BLOCK.items():
        yield from both_ways(format, format, block, "plain")
        if format != "int4":
            yield from both_ways(f"{format}_swizzled", format, block, "swizzled")
        for other in OTHER_BLOCKS.get(format, []):
            yield from both_ways(f"{format}_1x{other[1]}", format, other, "plain")


def whole_tensor_operators():
    yield (
        "quantize_tensor_given",
        Operator(lambda x: (x, GIVEN_SCALE), lambda x, scale: formulas.quantize(x, scale=scale)),
    )
    yield "quantize_tensor_measured", of_values(formulas.quantize, block="tensor")
    yield "dequantize_tensor", dequantize("tensor")
    yield "global_scale", of_values(lambda x: [formulas.global_scale(x)])


def column_major(x):
    return (x.view(x.shape[::-1]).T,)


def queries(x):
    head = largest_divisor(x.shape[1], 128)
    return (values(x.dtype, (len(x), 3 * x.shape[1] // head, head)).chunk(3, 1)[0],)


def with_transpose(x, block):
    return [*formulas.quantize(x, block=block), *formulas.quantize(x.T.contiguous(), block=block)]


def layout_operators():
    def by(block):
        return lambda x: formulas.quantize(x.contiguous(), block=block)

    for name in ("128x128", "row"):
        yield f"quantize_{name}_transposed", Operator(column_major, by(BLOCKS[name]))
    for block in ("row", "tensor"):
        yield f"quantize_{block}_with_transpose", of_values(with_transpose, block=block)
    yield "quantize_heads", Operator(queries, by("row"))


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
    yield from layout_operators()
    yield from whole_tensor_operators()
    yield from small_block_operators()


def largest_divisor(number, limit):
    return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)


def both_passes(name, inputs, formula):
    """`formula` takes the gradient first, and gives y and then the gradients."""
    yield name, Operator(inputs, lambda x, *rest: list(formula(x, x, *rest))[:1])
    yield (
        f"{name}_backward",
        Operator(lambda x: (x, *inputs(x)), lambda *tensors: list(formula(*tensors))[1:]),
    )


def qat_backward_on(weights):
    return Operator(
        lambda g: (g, repeat(weights, g.shape, g.dtype), scales((len(g), 1))),
        lambda *tensors: list(static_formulas.qat_symmetric_per_channel(*tensors).values())[1:],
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
    yield "qat_per_channel_backward_tiny", qat_backward_on(TINY_VALUES)
    yield "qat_per_channel_backward_softmax", qat_backward_on(PROBABILITIES)
    for size in (32, 128, 256):
        yield from qat_per_group(size)
    yield from both_passes("affine_per_tensor", lambda x: (x,), affine_per_tensor)
    for name, inner in (("first_axis", 0), ("last_axis", 1), ("short_inner", 9)):
        yield from affine_per_channel(name, inner)
    for format in ("int8", "e4m3", "e5m2", "hif8"):
        yield f"rms_norm_quant_{format}", rms_norm_quant(format)


# The options of quantize(), by the end of an operator's name.
SERVED = {
    "given": {},
    "row": {},
    "1x128": {"block": (1, 128), "scale_layout": "scaled_mm"},
    "row_int8": {"format": "int8"},
    "mxfp8": {"format": "mxfp8"},
    "nvfp4": {"format": "nvfp4"},
    "mxfp4": {"format": "mxfp4"},
}


def fused(variant, inputs, produce):
    """`produce` gives y, and then any input that it updates. A scale follows the other inputs."""
    scale = {"given": {"scale": GIVEN_SCALE}, "nvfp4": {"global_scale": GLOBAL_SCALE}}.get(
        variant, {}
    )

    def outputs(*tensors):
        y, *updated = produce(*tensors[: len(tensors) - len(scale)])
        q, s = map(as_bytes, formulas.quantize(y, **SERVED[variant], **scale))
        return [q, s.T if variant == "1x128" else s, *updated]  # Each in the order of memory.

    return Operator(lambda x: (*inputs(x), *scale.values()), outputs, 2 if "fp4" in variant else 1)


def with_gamma(x):
    return x, values(x.dtype, x.shape[1])


def with_residual(x):
    """The workload's usual values are the residual."""
    return repeat(ADDENDS, x.shape, x.dtype), values(x.dtype, x.shape[1]), x


def gates_and_ups(y):
    """A workload's shape is that of the result."""
    return (values(y.dtype, (len(y), 2 * y.shape[1])),)


def norm(x, gamma):
    return [(x.float() * static_formulas.inverse_rms(x.float(), 1e-6) * gamma.float()).to(x.dtype)]


def add_norm(x, gamma, residual):
    h = x + residual
    return [*norm(h, gamma), h]


def swiglu(x):
    gates, ups = x.chunk(2, -1)
    return [(static_formulas.silu_by_formula if x.dtype == torch.float32 else silu)(gates) * ups]


def with_counts(operator, part):
    """Each of the experts uses that part of its rows. The other rows keep the harness's 0xFF."""

    def inputs(x):
        experts = largest_divisor(len(x), 8)
        count = math.ceil(part * len(x) / experts)
        return *operator.inputs(x), torch.full((experts,), count, dtype=torch.int32)

    def outputs(x, counts):
        rows = torch.arange(len(x)).view(len(counts), -1)
        unused = rows[rows - rows[:, :1] >= counts[:, None]]
        results = [result.view(len(x), -1) for result in operator.outputs(x)]
        for result in results:
            result.view(torch.uint8)[unused] = 0xFF
        return results

    return Operator(inputs, outputs)


def serving_operators():
    yield "quantize_1x128_scaled_mm", fused("1x128", lambda x: (x,), lambda x: [x])
    for variant in ("given", "row"):
        yield f"norm_{variant}", fused(variant, with_gamma, norm)
    for variant in SERVED:
        if variant != "given":
            yield f"add_norm_{variant}", fused(variant, with_residual, add_norm)
        yield f"swiglu_{variant}", fused(variant, gates_and_ups, swiglu)
    blocks = Operator(gates_and_ups, lambda x: formulas.quantize(*swiglu(x), block=(1, 128)))
    for name, operator in {
        "quantize_row": of_values(formulas.quantize),
        "swiglu_1x128": blocks,
    }.items():
        for used, part in {"all": 1, "eighth": 1 / 8, "none": 0}.items():
            yield f"{name}_counts_{used}", with_counts(operator, part)


OPERATORS = dict([*dynamic_operators(), *static_operators(), *serving_operators()])
