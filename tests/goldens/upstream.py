"""What the upstream suites compare with: PyTorch's own operators, its own sums, and autograd.

None of this knows halquant's closed forms of the gradients, or its order of a sum.
"""

import torch
from formulas import encode
from static_formulas import single


def rms_norm_quant(x, gamma, beta, scale, offset, dst_dtype):
    normal = torch.nn.functional.rms_norm(x.float(), x.shape[-1:], gamma.float(), eps=1e-6)
    return encode((normal + beta.float()) / scale.float() + offset.float(), dst_dtype)


def with_gradient(operator, dy, x, *arguments):
    """Returns y and dx."""
    x = x.clone().requires_grad_()
    y = operator(x, *arguments)
    return y.detach(), torch.autograd.grad(y, x, dy)[0]


def _ste(v):
    return v + (v.round() - v).detach()


def _clamp(v, low, high):
    """torch.clamp has no gradient at its bounds, and these are inclusive."""
    return torch.where((low <= v) & (v <= high), v, v.detach().clamp(low, high))


def _at_least(scale, eps):
    eps = single(eps).item()
    return torch.where(scale > eps, scale, eps)


def _symmetric(weight, scale, eps=1e-4, min_v=-128.0, max_v=127.0):
    p = _at_least(scale, eps)
    return _clamp(_ste(weight / p), min_v, max_v) * p


def _asymmetric(weight, scale, offset, group_size=128, bit=4, eps=1e-4, clip_val=0.99):
    levels, clip = 2.0 ** (bit - 1), single(clip_val).item()
    reach = _at_least(scale, eps) * levels
    u = _clamp((weight.reshape(-1, group_size) - offset) / reach, -clip, clip)
    return ((_ste(u * levels - 0.5) + 0.5) / levels * reach + offset).reshape(weight.shape)


def qat_autograd(dtype, g, inputs, **options):
    """y and the gradients by name, computed in `dtype`."""
    leaves = [tensor.to(dtype, copy=True).requires_grad_() for tensor in inputs]
    y = (_asymmetric if len(inputs) == 3 else _symmetric)(*leaves, **options)
    results = (y.detach(), *torch.autograd.grad(y, leaves, g.to(dtype)))
    return dict(zip(("y", "dw", "dscale", "doffset"), results, strict=False))
