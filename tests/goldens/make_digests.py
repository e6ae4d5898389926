"""Writes digests.txt, which `halquant check` compares its results with.

Run it in an environment made from requirements.txt after a change to harness/*_operators.cpp or
harness/patterns.cpp. The tensors and operators here mirror those files.
"""

import zlib
from functools import partial
from pathlib import Path

import formulas
import numpy as np
import static_formulas
import torch
from samples import FLOATS

PERIOD = 262139
CASES = [("bf16", (8192, 7168))] + [(dtype, (259, 1001)) for dtype in FLOATS]
BLOCKS = {"1x128": (1, 128), "128x128": (128, 128), "row": "row"}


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


def dequantize(y, block):
    """Takes only the dtype and shape of y."""
    if block == "row":
        grid = y.shape[:1]
    else:
        grid = [-(-size // side) for size, side in zip(y.shape, block, strict=True)]
    return [formulas.dequantize(codes(y.shape), scales(grid), block, y.dtype)]


def dynamic_operators():
    for name, block in BLOCKS.items():
        for rule in ("divide", "multiply"):
            yield f"quantize_{name}_{rule}", partial(formulas.quantize, block=block, rule=rule)
        yield f"dequantize_{name}", partial(dequantize, block=block)
    for format in ("int8", "hif8"):
        yield f"quantize_row_{format}", partial(formulas.quantize, format=format)
    yield "fp8_quant", formulas.fp8_quant
    yield "blockwise_1x128", formulas.fp8_quant_blockwise
    for method in ("1x128", "128x128"):
        yield (
            f"blockwise_{method}_transposed",
            partial(formulas.fp8_quant_blockwise, input_transpose=True, quant_method=method),
        )
    yield "encode", lambda x: [formulas.encode(x, "e4m3")]


def largest_divisor(number, limit):
    return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)


def qat_per_group(w, group_size):
    size = largest_divisor(w.shape[1], group_size)
    groups = (w.numel() // size, 1)
    offset = values(w.dtype, groups)
    return static_formulas.qat_asymmetric_per_group(w, w, scales(groups), offset, size, bit=8)


def affine_per_channel(x, inner):
    """The channels are the rows if `inner` is 0, and otherwise runs of about that many columns."""
    if inner > 1:
        x = x.unflatten(1, (-1, largest_divisor(x.shape[1], inner)))
    axis = min(inner, 1)
    count = x.shape[axis]
    scale, zero_point = scales(count), zero_points(count)
    return static_formulas.per_channel_affine(x, x, scale, zero_point, axis, -128, 127)


def two_pass_results(x):
    """Each operator's y and then its gradients. The incoming gradient has the values of x."""
    yield "qat_per_tensor", static_formulas.qat_symmetric_per_tensor(x, x, scales((1, 1))).values()
    row_scales = scales((len(x), 1))
    yield "qat_per_channel", static_formulas.qat_symmetric_per_channel(x, x, row_scales).values()
    for size in (32, 128, 256):
        yield f"qat_group_{size}", qat_per_group(x, size).values()
    one_channel = (torch.tensor([0.01]), torch.tensor([100]), 0, 0, 255)
    yield "affine_per_tensor", static_formulas.per_channel_affine(x[None], x[None], *one_channel)
    for name, inner in (("first_axis", 0), ("last_axis", 1), ("short_inner", 9)):
        yield f"affine_{name}", affine_per_channel(x, inner)


def results(x):
    for name, operator in dynamic_operators():
        yield name, operator(x)
    for name, (y, *gradients) in two_pass_results(x):
        yield name, [y]
        yield f"{name}_backward", gradients
    per_column = values(x.dtype, x.shape[1])
    inputs = (x, per_column, per_column, scales(1), values(x.dtype, 1))
    for format in ("int8", "e4m3", "hif8"):
        yield (
            f"rms_norm_quant_{format}",
            [static_formulas.rms_norm_quant(*inputs, dst_dtype=format)],
        )


def digest(tensor):
    return f"{zlib.crc32(tensor.contiguous().flatten().view(torch.uint8).numpy()):08x}"


def main():
    lines = [
        "halquant-digests 1",
        f"# Written by make_digests.py with PyTorch {torch.__version__}: each output's CRC-32.",
    ]
    for dtype, (rows, columns) in CASES:
        x = values(FLOATS[dtype], (rows, columns))
        for name, outputs in results(x):
            lines.append(" ".join([f"{name}/{dtype}/{rows}x{columns}", *map(digest, outputs)]))
    Path(__file__).with_name("digests.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
