"""PyPTO's operators for quantization-aware training, with a straight-through estimator.

A `_backward` twin takes the output's gradient `g` and then the forward call's arguments. Its
results have the shapes and dtypes of the inputs that they belong to.
"""

from typing import Any

from halquant._arrays import Array, operators_for
from halquant._options import integer, real


def _forward_operators(*arrays: object) -> Any:
    return operators_for(*arrays, tracked=arrays)


def _backward_operators(g: object, *arrays: object) -> Any:
    return operators_for(*arrays, g, tracked=(g,))


def _symmetric(eps: float, min_v: float, max_v: float) -> tuple[float, float, float]:
    return real("eps", eps), real("min_v", min_v), real("max_v", max_v)


def _asymmetric(
    group_size: int, bit: int, eps: float, clip: float
) -> tuple[int, int, float, float]:
    sizes = integer("group_size", group_size, 64), integer("bit", bit)
    return *sizes, real("eps", eps), real("clip_val", clip)


def qat_symmetric_per_channel(
    weight: Array, scale: Array, eps: float = 1e-4, min_v: float = -128.0, max_v: float = 127.0
) -> Array:
    """Returns `clamp(round(weight / p), min_v, max_v) * p`, where `p = max(scale, eps)`.

    `weight` and `scale` both get gradients.

    Args:
        weight: `[N, M]` in float32, float16 or bfloat16.
        scale: `[N, 1]`, in the dtype of `weight` or float32.
        eps: The least step. A scale that is not above it gets the gradient 0.
        min_v: The lowest level.
        max_v: The highest level.
    """
    y: Array = _forward_operators(weight, scale).qat_symmetric_per_channel(
        weight, scale, *_symmetric(eps, min_v, max_v)
    )
    return y


def qat_symmetric_per_channel_backward(
    g: Array,
    weight: Array,
    scale: Array,
    eps: float = 1e-4,
    min_v: float = -128.0,
    max_v: float = 127.0,
) -> tuple[Array, Array]:
    """Returns `(dw, dscale)` of `qat_symmetric_per_channel`, given its output's gradient `g`."""
    dw, dscale = _backward_operators(g, weight, scale).qat_symmetric_per_channel_backward(
        g, weight, scale, *_symmetric(eps, min_v, max_v)
    )
    return dw, dscale


def qat_symmetric_per_tensor(
    weight: Array, scale: Array, eps: float = 1e-4, min_v: float = -128.0, max_v: float = 127.0
) -> Array:
    """As `qat_symmetric_per_channel`, with one `scale` of shape `[1, 1]`."""
    y: Array = _forward_operators(weight, scale).qat_symmetric_per_tensor(
        weight, scale, *_symmetric(eps, min_v, max_v)
    )
    return y


def qat_symmetric_per_tensor_backward(
    g: Array,
    weight: Array,
    scale: Array,
    eps: float = 1e-4,
    min_v: float = -128.0,
    max_v: float = 127.0,
) -> tuple[Array, Array]:
    """Returns `(dw, dscale)` of `qat_symmetric_per_tensor`, given its output's gradient `g`."""
    dw, dscale = _backward_operators(g, weight, scale).qat_symmetric_per_tensor_backward(
        g, weight, scale, *_symmetric(eps, min_v, max_v)
    )
    return dw, dscale


def qat_asymmetric_per_group(
    weight: Array,
    scale: Array,
    offset: Array,
    group_size: int = 128,
    bit: int = 4,
    eps: float = 1e-4,
    clip_val: float = 0.99,
) -> Array:
    """Enhanced LSQ+: rounds each group to `2**bit` levels, `p` apart and centred on its offset.

    Here `p = max(scale, eps)`. `weight`, `scale` and `offset` all get gradients.

    Args:
        weight: `[N, M]` in float32, float16 or bfloat16.
        scale: `[N * M / group_size, 1]`, in the dtype of `weight` or float32.
        offset: Like `scale`.
        group_size: The neighbours in a row that share a scale and an offset. It divides M.
        bit: 2 to 8.
        eps: The least step. A scale that is not above it gets the gradient 0.
        clip_val: Where a weight is clipped, as a fraction of half the range.
    """
    y: Array = _forward_operators(weight, scale, offset).qat_asymmetric_per_group(
        weight, scale, offset, *_asymmetric(group_size, bit, eps, clip_val)
    )
    return y


def qat_asymmetric_per_group_backward(
    g: Array,
    weight: Array,
    scale: Array,
    offset: Array,
    group_size: int = 128,
    bit: int = 4,
    eps: float = 1e-4,
    clip_val: float = 0.99,
) -> tuple[Array, Array, Array]:
    """Returns `(dw, dscale, doffset)` of `qat_asymmetric_per_group`, given its gradient `g`."""
    operators = _backward_operators(g, weight, scale, offset)
    dw, dscale, doffset = operators.qat_asymmetric_per_group_backward(
        g, weight, scale, offset, *_asymmetric(group_size, bit, eps, clip_val)
    )
    return dw, dscale, doffset
