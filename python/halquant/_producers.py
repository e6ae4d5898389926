"""The functions that quantize the result of RMSNorm or SwiGLU. Neither has a gradient."""

from typing import Any

from halquant._arrays import Array, given, operators_for
from halquant._codes import Block, Rule, ScaleLayout, call_quantizer
from halquant._options import flag, quantization, real


def quantize_rms_norm(
    x: Array,
    gamma: Array,
    residual: Array | None = None,
    epsilon: float = 1e-6,
    *,
    gamma_offset: float = 0.0,
    return_norm: bool = False,
    format: object = "e4m3",
    block: Block | None = None,
    rule: Rule | None = None,
    amax_floor: float = 0.0,
    scale_max: float | None = None,
    scale_layout: ScaleLayout = "plain",
    scale: Array | None = None,
    global_scale: Array | None = None,
    counts: Array | None = None,
    out: tuple[Array, ...] | None = None,
) -> tuple[Array, ...]:
    """Adds `x` to `residual` in place, and quantizes the RMSNorm of that sum.

    >>> x, residual = numpy.array([[[1, -3, 2, 0]], [[1, 1, 0, -2]]], "float32")
    >>> gamma = numpy.array([127, 64, 32, 16], "float32")
    >>> halquant.quantize_rms_norm(x, gamma, residual, 0.0, format="int8")
    (array([[127, -64,  32, -16]], dtype=int8), array([1.], dtype=float32))
    >>> residual
    array([[ 2., -2.,  2., -2.]], dtype=float32)

    The result has the bytes of `quantize(y)`, for this `y` in the dtype of `x`:

        h = x + residual
        y = h / sqrt(mean(h * h) + epsilon) * (gamma + gamma_offset)

    Args:
        x: `[..., D]` in float32, float16 or bfloat16.
        gamma: `[D]`, in the dtype of `x` or float32.
        residual: Like `x`, and overwritten with `h`. It is never copied, so it needs stride 1 in
            its last dimension, and it may share no memory with `x`. Without it, `h` is `x`.
        epsilon: Added to the mean square.
        gamma_offset: 1 gives the norm of Gemma and of Qwen3-Next.
        return_norm: Also returns `y`.
        out: The arrays to write into and return: two, or three with `return_norm`.

    The other arguments are those of `quantize`.

    Returns:
        `(codes, scales)`, or `(codes, scales, y)`.
    """
    options = (
        real("epsilon", epsilon),
        real("gamma_offset", gamma_offset),
        *quantization(
            format, block, rule, amax_floor, scale_max, scale_layout, scale, global_scale, counts
        ),
    )
    returns_norm = flag("return_norm", return_norm)
    if residual is not None and residual is x:  # A graph's operator would copy x.
        raise ValueError("residual overlaps x; it is written in place, so it must be another array")
    inputs = (x, gamma, *given(scale, global_scale, counts))
    if out is not None:
        return _rms_norm_into(out, returns_norm, inputs, residual, options)
    results: tuple[Array, ...]
    if residual is None:
        name = "quantize_rms_norm_with_norm" if returns_norm else "quantize_rms_norm"
        results = getattr(operators_for(*inputs), name)(x, gamma, *options)
    else:
        name = "quantize_add_rms_norm_with_norm" if returns_norm else "quantize_add_rms_norm"
        operators = operators_for(*inputs, residual, tracked=(residual,))
        results = getattr(operators, name)(x, gamma, residual, *options)
    return tuple(results)


def _rms_norm_into(
    out: object,
    returns_norm: bool,
    inputs: tuple[Any, ...],
    residual: object,
    options: tuple[Any, ...],
) -> tuple[Any, ...]:
    size = 3 if returns_norm else 2
    if not isinstance(out, tuple | list) or len(out) != size or out[-1] is None:
        wanted = "three arrays, (codes, scales, y)" if returns_norm else "a pair, (codes, scales)"
        raise TypeError(f"out must be None or {wanted}")
    written = (*out, *given(residual))
    operators_for(*inputs, *written, tracked=written).quantize_rms_norm_into(
        inputs[0], out[0], out[1], out[2] if returns_norm else None, inputs[1], residual, *options
    )
    return tuple(out)


def quantize_swiglu(
    x: Array,
    limit: float | None = None,
    format: object = "e4m3",
    block: Block | None = None,
    rule: Rule | None = None,
    amax_floor: float = 0.0,
    *,
    scale_max: float | None = None,
    scale_layout: ScaleLayout = "plain",
    scale: Array | None = None,
    global_scale: Array | None = None,
    counts: Array | None = None,
    out: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """Quantizes `silu(gates) * ups`.

    >>> x = numpy.array([[32, 0, 127 / 32, 5]], "float16")
    >>> halquant.quantize_swiglu(x, format="int8")
    (array([[127,   0]], dtype=int8), array([1.], dtype=float32))

    In float16 and bfloat16 the result has the bytes of `quantize(F.silu(gates) * ups)`, with
    PyTorch on a CPU.

    Args:
        x: `[..., 2H]` in float32, float16 or bfloat16: in each row the gates, then the ups.
        limit: A positive number. The gates are first clamped from above, and the ups on both sides.

    The other arguments are those of `quantize`.

    Returns:
        The codes and the scales of `[..., H]` values.
    """
    options = (
        None if limit is None else real("limit", limit),
        *quantization(
            format, block, rule, amax_floor, scale_max, scale_layout, scale, global_scale, counts
        ),
    )
    return call_quantizer("quantize_swiglu", x, given(scale, global_scale, counts), options, out)
