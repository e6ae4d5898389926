"""The fake quantizers as differentiable formulas in plain PyTorch, which share no code with ours.

PyTorch's own derivatives of these, of any order and in either mode, are the right values.
"""

import torch


def _round(value):
    return value + (value.round() - value).detach()


def _clamp(value, low, high):
    """Its derivative is 1 on the bounds too."""
    return torch.where((low <= value) & (value <= high), value, value.detach().clamp(low, high))


def _step(scale, eps):
    return torch.where(scale > eps, scale, eps)


def fake_quantize_per_channel_affine(x, scale, zero_point, axis, quant_min, quant_max):
    shape = [-1 if dim == axis % x.dim() else 1 for dim in range(x.dim())]
    scale, zero_point = scale.detach().view(shape), zero_point.view(shape)
    q = _round(x * (1 / scale)) + zero_point
    return (_clamp(q, quant_min, quant_max) - zero_point) * scale


def fake_quantize_per_tensor_affine(x, scale, zero_point, quant_min, quant_max):
    return (_clamp(_round(x / scale) + zero_point, quant_min, quant_max) - zero_point) * scale


def qat_symmetric_per_channel(weight, scale, eps, min_v, max_v):
    step = _step(scale, eps)
    return _clamp(_round(weight / step), min_v, max_v) * step


qat_symmetric_per_tensor = qat_symmetric_per_channel


def qat_asymmetric_per_group(weight, scale, offset, group_size, bit, eps, clip_val):
    step, levels = _step(scale, eps), 2 ** (bit - 1)
    u = (weight.reshape(-1, group_size) - offset) / (step * levels)
    k = _round(_clamp(u, -clip_val, clip_val) * levels - 0.5) + 0.5
    return (k * step + offset).reshape(weight.shape)


def formula(case):
    """Takes the case's positional arguments. A twin is the `vjp` of its forward formula."""
    forward = globals()[case.name.removesuffix("_backward")]
    if not case.name.endswith("_backward"):
        return lambda *arguments: forward(*arguments, **case.keywords)

    def twin(g, *arguments):
        count = sum(map(torch.is_tensor, arguments)) if case.name.startswith("qat") else 1
        _, vjp = torch.func.vjp(
            lambda *inputs: forward(*inputs, *arguments[count:], **case.keywords),
            *arguments[:count],
        )
        return vjp(g)

    return twin
