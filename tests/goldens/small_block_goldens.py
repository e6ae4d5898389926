"""The cases of mxfp8, mxfp4, nvfp4, int4 and one scale for a tensor, for make_goldens.py.

Most answers are torchao's and compressed-tensors' own, and formulas.py must give them too. Where
those libraries (c-t is the latter) differ from docs/operators.md, formulas.py alone answers:

    both, MX           A block with an infinity gets a finite scale. One with a NaN has other codes.
    torchao, MX        Under the scale byte 0 it multiplies by 2^126, or by 1 for RCEIL. In eager
                       mode RCEIL takes a float32 logarithm, and so leaves a maximum that is up to
                       39 units in the last place above a step on the lower side.
    c-t, mxfp4         -0 becomes +0. Its scale overflows for a maximum from 0x1.Cp127 on.
    both, nvfp4        They multiply by g / s, or divide by s / g, which decides some ties the other
                       way. torchao has no scale below 2^-6, and c-t replaces 0 by 0.125.
    c-t, global scale  It is 2688 * (1 / A), which may differ in the last place. It is 1 if that
                       overflows, and 0 for an infinite A.
    c-t, int4          A scale of 0 becomes 2^-23.
"""

import itertools
import math

import formulas
import libraries
import torch
from samples import FLOATS, awkward_rows, noise

MX_RULES = tuple(libraries.MX_MODES)
E2M1_TIES = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0])
ALL_BYTES = torch.arange(256, dtype=torch.uint8)


def _same(ours, theirs):
    return ours.dtype == theirs.dtype and ours.view(torch.uint8).equal(theirs.view(torch.uint8))


def _named(**tensors):
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def _add_quantize(goldens, x, *answers, scale=None, global_scale=None, **options):
    """Each of the libraries' answers must be that of the formulas."""
    given = _named(scale=scale, global_scale=global_scale)
    codes, scales = formulas.quantize(x, **options, **given)
    for their_codes, their_scales in answers:
        assert _same(codes, their_codes) and _same(scales, their_scales), options
    if options["format"] == "int4":
        codes = (codes, "int4x2")
    goldens.add("quantize", options, x=x, codes=codes, scales=scales, **given)


def _add_dequantize(goldens, codes, scales, dtype, *answers, global_scale=None, **options):
    given = _named(global_scale=global_scale)
    y = formulas.dequantize(codes, scales, dtype=dtype, **options, **given)
    assert all(_same(y, theirs) for theirs in answers), options
    if options["format"] == "int4":
        codes = (codes, "int4x2")
    goldens.add("dequantize", options, codes=codes, scales=scales, y=y, **given)


def _ties_under(maximum, ties, width):
    """Blocks that start with `maximum`, and hold each tie and its neighbours, in both signs."""
    points = torch.cat([ties, ties.nextafter(ties * 0), ties.nextafter(ties * 2)])
    points = torch.cat([points, -points]).clamp(-maximum, maximum)
    rows = torch.nn.functional.pad(points, (0, -len(points) % (width - 1))).view(-1, width - 1)
    return torch.nn.functional.pad(rows, (1, 0), value=maximum)


def _mx_blocks():
    """Maxima on and beside each rule's steps, over most of the exponents."""
    fractions = [1.0, 1.4921875, 1.5, 1.5078125, 1.7421875, 1.75, 1.7578125, 1.9296875, 1.9375]
    maxima = [math.ldexp(f, e) for e in (-112, -9, 0, 8, 126) for f in fractions]
    x = noise(len(maxima), 32) / 8 * torch.tensor(maxima)[:, None]
    x[:, 5] = torch.tensor(maxima)
    return x.bfloat16().view(-1, 96)


def add_mx(goldens):
    e4m3 = formulas.decode(ALL_BYTES[:127], "e4m3")
    ties = {
        "mxfp8": _ties_under(448.0, (e4m3[:-1] + e4m3[1:]) / 2, 32),
        "mxfp4": _ties_under(6.0, E2M1_TIES, 32),
    }
    for format, rule in itertools.product(ties, MX_RULES):
        for x in (_mx_blocks(), ties[format], noise(3, 64).half()):
            answers = [libraries.torchao_mx(x, format, rule)]
            if (format, rule) == ("mxfp4", "even"):
                answers.append(libraries.compressed_mxfp4(x))
            _add_quantize(goldens, x, *answers, format=format, rule=rule)

    for format, rule in (("mxfp8", "ceil"), ("mxfp4", "even")):  # the defaults
        codes, scales = libraries.torchao_mx(_mx_blocks(), format, rule)
        _add_quantize(goldens, _mx_blocks(), (codes, scales), format=format)
        y = libraries.torchao_mx_values(codes, scales, torch.bfloat16)
        _add_dequantize(goldens, codes, scales, torch.bfloat16, y, format=format)


def add_nvfp4(goldens):
    for x in (noise(8, 64), noise(9, 48).half(), noise(10, 32).bfloat16()):
        g = formulas.global_scale(x)
        goldens.add("global_scale", {}, x=x, global_scale=g)
        answers = libraries.torchao_nvfp4(x, g), libraries.compressed_nvfp4(x, g)
        _add_quantize(goldens, x, *answers, format="nvfp4", global_scale=g)
        y = libraries.compressed_nvfp4_values(*answers[1], g)
        _add_dequantize(goldens, *answers[1], torch.bfloat16, y, format="nvfp4", global_scale=g)

    # With powers of two the order of operations cannot matter.
    x, g = _ties_under(6.0, E2M1_TIES, 16), torch.tensor([64.0])
    answers = libraries.torchao_nvfp4(x, g), libraries.compressed_nvfp4(x, g)
    _add_quantize(goldens, x, *answers, format="nvfp4", global_scale=g)
    x = torch.tensor([0.3, -4.0])
    goldens.add("global_scale", {}, x=x, global_scale=libraries.compressed_global_scale(x))


def add_int4(goldens):
    inputs = [noise(2, 256).to(dtype) for dtype in FLOATS.values()]
    for x, width in itertools.product(inputs, (32, 64, 128)):
        codes, scales, y = libraries.compressed_int4(x, width)
        _add_quantize(goldens, x, (codes, scales), format="int4", block=(1, width))
        if width == 64:
            _add_dequantize(goldens, codes, scales, y.dtype, y, format="int4", block=(1, width))
    x = _ties_under(7.5, torch.arange(8) + 0.5, 128)
    _add_quantize(goldens, x, libraries.compressed_int4(x, 128)[:2], format="int4")


def add_swizzled(goldens):
    # Two tiles down and two across, in which each scale differs from its neighbours.
    exponents = (torch.arange(130)[:, None] * 7 + torch.arange(5) * 3) % 101 - 50
    x = torch.ldexp(torch.ones(130, 5), exponents).repeat_interleave(32, -1).bfloat16()
    codes, scales = libraries.torchao_mx(x, "mxfp4", "even")
    answer = codes, libraries.torchao_swizzled(scales)
    _add_quantize(goldens, x, answer, format="mxfp4", scale_layout="swizzled")

    x, g = noise(8, 64), torch.tensor([64.0])
    codes, scales = libraries.torchao_nvfp4(x, g)
    answer = codes, libraries.torchao_swizzled(scales)
    _add_quantize(goldens, x, answer, format="nvfp4", scale_layout="swizzled", global_scale=g)
    for x in (noise(2, 3, 34), noise(34)):
        _add_quantize(goldens, x, format="mxfp8", scale_layout="swizzled")


def add_awkward_blocks(goldens):
    """Ragged, tiny and spoiled blocks, where the libraries go their own ways."""
    for dtype in FLOATS.values():
        x = awkward_rows(dtype, 38)
        for format, rule in itertools.product(libraries.MX_CODES, MX_RULES):
            _add_quantize(goldens, x, format=format, rule=rule)
        _add_quantize(goldens, x, format="int4", block=(1, 32))
        for g in (11.3, 3e38, 1e-40, 0.0, -1.0, math.inf):
            _add_quantize(goldens, x, format="nvfp4", global_scale=torch.tensor([g]))
        for row in x:
            goldens.add("global_scale", {}, x=row, global_scale=formulas.global_scale(row))

    codes = torch.tensor([0x10, 0x7B, 0xF8], dtype=torch.uint8).repeat(8, 1)
    scales = ALL_BYTES[[0, 1, 56, 126, 127, 200, 254, 255], None]
    fp4, e8m0 = codes.view(libraries.FP4), scales.view(torch.float8_e8m0fnu)
    for dtype in FLOATS.values():
        _add_dequantize(goldens, codes.view(torch.float8_e4m3fn), e8m0, dtype, format="mxfp8")
        _add_dequantize(goldens, fp4, e8m0, dtype, format="mxfp4")
        _add_dequantize(goldens, codes, awkward_rows(dtype, 2)[:, 1:], dtype, format="int4")
        for g in (torch.tensor([11.3]), torch.tensor([1e-40]), torch.tensor([0.0])):
            e4m3 = scales.view(torch.float8_e4m3fn)
            _add_dequantize(goldens, fp4, e4m3, dtype, format="nvfp4", global_scale=g)


def add_tensor_scales(goldens):
    x = noise(2, 3, 5)
    for format in formulas.LARGEST:
        for rule in ("divide", "multiply", "pow2"):
            _add_quantize(goldens, x, format=format, block="tensor", rule=rule)
        for scale in (0.013, 0.0, math.nan):
            _add_quantize(goldens, x, format=format, scale=torch.tensor([scale]))
    for x in (awkward_rows(torch.float32, 9), noise(0, 3)):
        _add_quantize(goldens, x, format="e4m3", block="tensor", amax_floor=0.3)


ALL = (add_mx, add_nvfp4, add_int4, add_swizzled, add_awkward_blocks, add_tensor_scales)
