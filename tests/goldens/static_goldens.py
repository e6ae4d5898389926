"""The cases of RMSNorm, affine fake quantization and QAT, for make_goldens.py."""

import itertools

import static_formulas
import torch
import upstream
from samples import FLOATS, awkward_rows, noise


def spread(count, least, most):
    """In no particular order."""
    return least + (most - least) * (torch.arange(1, count + 1).double() * 0.618 % 1).float()


def gradient_for(x):
    return noise(x.numel() + 1)[1:].reshape(x.shape).to(x.dtype)


def _add_rms_norm(goldens, format, options=None, yardsticks=None, **inputs):
    options = options or {}
    codes = static_formulas.rms_norm_quant(**inputs, **options, dst_dtype=format)
    given = {name: tensor for name, tensor in inputs.items() if tensor is not None}
    goldens.add("rms_norm_quant", options, yardsticks, **given, codes=codes)


def add_rms_norm(goldens):
    formats = ("int8", "hif8", "e5m2", "e4m3")
    for dtype, format in itertools.product(FLOATS.values(), formats):
        inputs = {
            "x": awkward_rows(dtype, 24),
            "gamma": spread(24, -2, 2),
            "beta": None if format == "e5m2" else noise(24).to(dtype),
            "scale": torch.tensor([0.037], dtype=dtype),
            "offset": torch.tensor([-3], dtype=torch.int8 if format == "int8" else dtype),
        }
        _add_rms_norm(goldens, format, {"epsilon": 0.3} if format == "hif8" else {}, **inputs)

    # Each result is aimed at a tie, so that the order of the sum and of the products shows.
    for width in (100, 515):
        x = noise(width)
        gamma = (torch.arange(width) % 200 - 99.5) * 0.3 / x * x.square().mean().sqrt()
        numbers = {"scale": torch.tensor([0.3]), "offset": torch.zeros(1)}
        _add_rms_norm(goldens, "int8", {"epsilon": 0}, x=x, gamma=gamma, beta=None, **numbers)


def add_torch_npu(goldens):
    shapes = [(2, 1, 2, 1, 1, 2, 2, 16)[-rank:] for rank in range(1, 9)]
    cases = list(itertools.product(shapes, (torch.float16, torch.bfloat16), ["int8"]))
    cases += [((4, 32), torch.float16, format) for format in ("hif8", "e5m2", "e4m3")]
    scales, offsets = spread(len(cases), 0.2, 1), spread(len(cases), -5, 5).flip(0)
    for (shape, dtype, format), scale, offset in zip(cases, scales, offsets, strict=True):
        inputs = {
            "x": noise(*shape).to(dtype),
            "gamma": spread(shape[-1], -2, 2).to(dtype),
            "beta": spread(shape[-1], 1, -1).to(dtype),
            "scale": scale[None].to(dtype),
            "offset": offset[None].round().to(torch.int8),
        }
        yardsticks = {"torch_npu": upstream.rms_norm_quant(**inputs, dst_dtype=format)}
        _add_rms_norm(goldens, format, yardsticks=yardsticks, **inputs)


def _add_per_channel(goldens, x, scale, zero_point, axis, bounds, *, backward=True, pytorch=True):
    dy = gradient_for(x)
    arguments = (dy, x, scale, zero_point, axis, *bounds)
    if pytorch:
        y, dx = upstream.with_gradient(torch.fake_quantize_per_channel_affine, *arguments)
    else:
        y, dx = static_formulas.per_channel_affine(*arguments)
    options = {"axis": axis, "quant_min": bounds[0], "quant_max": bounds[1]}
    inputs = {"x": x, "scale": scale, "zero_point": zero_point}
    goldens.add("per_channel_affine", options, **inputs, y=y)
    if backward:
        goldens.add("per_channel_affine", options, **inputs, dy=dy, dx=dx)


def add_flag_gems(goldens):
    def add(x, axis, bounds):
        channels = x.shape[axis]
        zero_point = spread(channels, *bounds).flip(0).int()
        scale = spread(channels, 0.01, 0.11)
        _add_per_channel(goldens, x, scale, zero_point, axis, bounds, backward=x.numel() < 200)

    shapes = ((4, 4), (16, 32), (2, 3, 4), (8, 16, 32))
    ranges = ((0, 255), (-128, 127))
    for shape, axis, dtype, bounds in itertools.product(shapes, (0, 1), FLOATS.values(), ranges):
        add(noise(*shape).to(dtype), axis, bounds)
    for axis in range(4):
        add(noise(2, 3, 4, 5), axis, ranges[0])
    ties = torch.arange(-3.5, 4).repeat(2, 1)
    _add_per_channel(goldens, ties, torch.ones(2), torch.arange(2).int(), 0, ranges[1])

    # PyTorch takes the least of the zero points, and so refuses a tensor with no channels.
    none = torch.ones(0)
    _add_per_channel(goldens, noise(2, 0, 3), none, none.int(), 1, ranges[0], pytorch=False)


def add_affine(goldens):
    for dtype in FLOATS.values():
        x = awkward_rows(dtype, 24)
        dy = gradient_for(x)
        options = {"scale": 0.3, "zero_point": 3, "quant_min": -8, "quant_max": 7}
        y, dx = upstream.with_gradient(
            torch.fake_quantize_per_tensor_affine, dy, x, *options.values()
        )
        goldens.add("per_tensor_affine", options, x=x, y=y)
        goldens.add("per_tensor_affine", options, x=x, dy=dy, dx=dx)

        # PyTorch's per-channel code converts to an integer before it clamps.
        for zero_dtype in (torch.int32, torch.float32, torch.float16):
            scale, zero_point = spread(24, 0.1, 0.9), spread(24, 7, -8).to(zero_dtype)
            _add_per_channel(goldens, x, scale, zero_point, -1, (-8, 7), pytorch=False)

    # Where a division differs from the product with the reciprocal.
    scale = spread(16, 0.1, 0.9)
    ties = scale[:, None] * torch.arange(-9.5, 10)
    _add_per_channel(goldens, ties, scale, spread(16, -2, 2).int(), 0, (-8, 7))


def _add_qat(goldens, operator, options, **inputs):
    weight = inputs["weight"]
    g = gradient_for(weight)
    results = getattr(static_formulas, operator)(g, **inputs, **options)
    yardsticks = {}
    if weight.isfinite().all():
        truth = upstream.qat_autograd(torch.float64, g, inputs.values(), **options)
        baseline = upstream.qat_autograd(torch.float32, g, inputs.values(), **options)
        for name, result in results.items():
            yardsticks[f"{name} truth"] = truth[name].float()
            yardsticks[f"{name} baseline"] = baseline[name].to(result.dtype)
    goldens.add(operator, options, **inputs, y=results.pop("y"))
    goldens.add(operator, options, yardsticks, **inputs, g=g, **results)


def add_qat(goldens):
    def column(count, least, most, dtype):
        values = spread(count, least, most)
        values[1:2] = -1  # as a scale, not live
        return values[:, None].to(dtype)

    four_bits = {"min_v": -8.0, "max_v": 7.0}
    for dtype in FLOATS.values():
        for weight, options in (
            (noise(3, 160).to(dtype), {}),
            (awkward_rows(dtype, 32), four_bits),
        ):
            rows, groups = len(weight), weight.numel() // 32
            step = 0.5 if options else 0.03
            for operator, scale in (
                ("qat_symmetric_per_channel", column(rows, step / 2, step, dtype)),
                ("qat_symmetric_per_tensor", column(1, step / 2, step, torch.float32)),
            ):
                _add_qat(goldens, operator, options, weight=weight, scale=scale)
            _add_qat(
                goldens,
                "qat_asymmetric_per_group",
                {"group_size": 32, "bit": 3, "eps": 0.4, "clip_val": 0.8},
                weight=weight,
                scale=column(groups, 0.3, 1, torch.float32),
                offset=column(groups, 1, -1, dtype),
            )

    # The default options, and sums of several runs in f32, which show their order.
    weight, scale = noise(4, 128).bfloat16(), column(4, 0.2, 0.5, torch.bfloat16)
    _add_qat(goldens, "qat_asymmetric_per_group", {}, weight=weight, scale=scale, offset=-scale)
    weight, scale = noise(3, 400), column(3, 0.2, 0.5, torch.float32)
    options = {"group_size": 400}
    _add_qat(goldens, "qat_asymmetric_per_group", options, weight=weight, scale=scale, offset=scale)

    # More than one piece.
    weight = noise(2, 4200).bfloat16()
    _add_qat(goldens, "qat_symmetric_per_tensor", four_bits, weight=weight, scale=scale[:1])


ALL = (add_rms_norm, add_torch_npu, add_flag_gems, add_affine, add_qat)
