"""PyTorch's affine fake quantization. As there, only `x` gets a gradient."""

from typing import Any

from halquant._arrays import Array, is_being_compiled, operators_for
from halquant._options import integer, is_integer, real


def _range(quant_min: int, quant_max: int) -> tuple[int, int]:
    return integer("quant_min", quant_min, 64), integer("quant_max", quant_max, 64)


def _numbers(scale: float, zero_point: float) -> tuple[float, float, bool]:
    return real("scale", scale), real("zero_point", zero_point), is_integer(zero_point)


def _as_one_channel(x: Any, scale: float, zero_point: float, levels: tuple[int, int]) -> Any:
    if not is_being_compiled(x):
        return None
    import halquant._symbols as symbols

    return symbols.as_one_channel(x, scale, zero_point, *levels)


def fake_quantize_per_channel_affine(
    x: Array, scale: Array, zero_point: Array, axis: int, quant_min: int, quant_max: int
) -> Array:
    """Returns `(clamp(q, quant_min, quant_max) - zero_point) * scale`, in the dtype of `x`.

    Here `q = round(x * (1 / scale)) + zero_point`. A floating-point zero point is added before the
    rounding.

    Args:
        x: 1 to 8 dimensions of float32, float16 or bfloat16.
        scale: float32, of length `x.shape[axis]`.
        zero_point: int32, float32 or float16, of that length and within the range.
        axis: The dimension of the channels. A negative one counts from the end.
        quant_min: The lowest level.
        quant_max: The highest level.
    """
    operators = operators_for(x, scale, zero_point, tracked=(x,))
    y: Array = operators.fake_quantize_per_channel_affine(
        x, scale, zero_point, integer("axis", axis), *_range(quant_min, quant_max)
    )
    return y


def fake_quantize_per_channel_affine_backward(
    dy: Array, x: Array, scale: Array, zero_point: Array, axis: int, quant_min: int, quant_max: int
) -> Array:
    """Returns `dx` of `fake_quantize_per_channel_affine`: `dy`, or 0 where `q` was clamped."""
    operators = operators_for(x, dy, scale, zero_point, tracked=(dy,))
    dx: Array = operators.fake_quantize_per_channel_affine_backward(
        dy, x, scale, zero_point, integer("axis", axis), *_range(quant_min, quant_max)
    )
    return dx


def fake_quantize_per_tensor_affine(
    x: Array, scale: float, zero_point: float, quant_min: int, quant_max: int
) -> Array:
    """As `fake_quantize_per_channel_affine`, with two numbers for the whole of `x`.

    An int `zero_point` is added after the rounding, and a float before it.
    """
    numbers, levels = _numbers(scale, zero_point), _range(quant_min, quant_max)
    operators = operators_for(x, tracked=(x,))
    if channel := _as_one_channel(x, scale, zero_point, levels):
        y: Array = operators.fake_quantize_per_channel_affine(
            x[None], *channel, 0, *levels
        ).squeeze(0)
    else:
        y = operators.fake_quantize_per_tensor_affine(x, *numbers, *levels)
    return y


def fake_quantize_per_tensor_affine_backward(
    dy: Array, x: Array, scale: float, zero_point: float, quant_min: int, quant_max: int
) -> Array:
    """Returns `dx` of `fake_quantize_per_tensor_affine`: `dy`, or 0 where `q` was clamped."""
    numbers, levels = _numbers(scale, zero_point), _range(quant_min, quant_max)
    operators = operators_for(x, dy, tracked=(dy,))
    if channel := _as_one_channel(x, scale, zero_point, levels):
        twin = operators.fake_quantize_per_channel_affine_backward
        dx: Array = twin(dy[None], x[None], *channel, 0, *levels).squeeze(0)
    else:
        dx = operators.fake_quantize_per_tensor_affine_backward(dy, x, *numbers, *levels)
    return dx
