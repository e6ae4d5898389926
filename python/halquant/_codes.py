"""The functions that write or read 8-bit codes. None of them has a gradient."""

from typing import Literal

from halquant import _options
from halquant._arrays import Array, operators_for
from halquant._options import FLOATS, FORMATS, block_sides, choice, dtype_name, flag, real

Block = Literal["row"] | tuple[int, int]


def quantize(
    x: Array,
    format: object = "e4m3",
    block: Block = "row",
    rule: Literal["divide", "multiply", "pow2"] = "divide",
    amax_floor: float = 0.0,
    *,
    scale_max: float | None = None,
    scale_layout: Literal["plain", "scaled_mm", "deepgemm"] = "plain",
    out: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """Gives each block of `x` a scale and each element a code, so that code * scale is near x.

    Args:
        x: `[..., M, N]` in float32, float16 or bfloat16.
        format: "e4m3", "e5m2", "hif8" or "int8", or the dtype of the codes.
        block: The elements that share a scale: "row", `(1, 128)` or `(128, 128)`. The last two
            need "e4m3" or "e5m2". Blocks at an edge are smaller.
        rule: "divide" encodes `x / scale`, "multiply" encodes `x * m` and stores `1 / m`, and
            "pow2" first rounds `m` down to a power of two.
        amax_floor: The least value that a block's largest magnitude is taken to have.
        scale_max: What that magnitude is scaled to, from 4 to the format's largest value. By
            default that value, but 15 for "hif8".
        scale_layout: "plain" is contiguous. "scaled_mm" and "deepgemm" are the shapes, strides and
            padding that PyTorch's scaled matrix product and DeepGEMM take on Hopper.
        out: Codes and scales to write into and return. These scales may have any strides, and are
            used as they are, whatever `scale_layout` is.

    Returns:
        The codes, in the shape of `x`, and the float32 scales. By block, plain scales are
        `[..., M]`, `[..., M, ceil(N/128)]` and `[..., ceil(M/128), ceil(N/128)]`. A block with a
        NaN or an infinity gets a NaN scale.
    """
    options = (
        dtype_name("format", format, FORMATS),
        *block_sides(block),
        choice("rule", rule, _options.RULES),
        real("amax_floor", amax_floor),
        None if scale_max is None else real("scale_max", scale_max),
    )
    layout = choice("scale_layout", scale_layout, _options.SCALE_LAYOUTS)
    if out is None:
        codes, scales = operators_for(x).quantize(x, *options, layout)
        return codes, scales
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise TypeError("out must be None or a pair, (codes, scales)")
    codes, scales = out
    operators_for(x, codes, scales, tracked=(codes, scales)).quantize_into(
        x, codes, scales, *options
    )
    return codes, scales


def dequantize(
    codes: Array,
    scales: Array,
    block: Block = "row",
    dtype: object = "bfloat16",
    *,
    format: object = None,
) -> Array:
    """Returns `decode(code) * scale`, in the shape of `codes`. Finite factors saturate.

    Args:
        codes: As from `quantize`.
        scales: As from `quantize` with this block, in any layout. Those that `fp8_quant_blockwise`
            transposed go in as `scales.T`. int32 scales are packed ue8m0, and need `(1, 128)`.
        block: The block that the codes were made with.
        dtype: float32, float16 or bfloat16, as a dtype or by name.
        format: What uint8 codes hold. For other codes their dtype says so.
    """
    y: Array = operators_for(codes, scales).dequantize(
        codes,
        scales,
        *block_sides(block),
        dtype_name("dtype", dtype, FLOATS),
        None if format is None else dtype_name("format", format, FORMATS),
    )
    return y


def fp8_quant(x: Array) -> tuple[Array, Array]:
    """TileOPs' operator: `quantize(x, "e4m3", "row", "divide", 1e-4)`, with the scales first."""
    scales, codes = operators_for(x).fp8_quant(x)
    return scales, codes


def fp8_quant_blockwise(
    x: Array,
    epsilon: float = 0.0,
    input_transpose: bool = False,
    output_scale_transpose: bool = True,
    return_transpose_only: bool = False,
    using_pow2_scale: bool = True,
    using_ue8m0_scale: bool = False,
    quant_method: Literal["1x128", "128x128"] = "1x128",
    output_type: object = "e4m3",
) -> tuple[Array, ...]:
    """Paddle's operator: FP8 codes of a matrix, and of its transpose from the same read.

    Args:
        x: `[M, N]` in float32, float16 or bfloat16.
        epsilon: As `amax_floor` in `quantize`.
        input_transpose: Also returns the result for the transpose of `x`.
        output_scale_transpose: Transposes the scales. Where there is one for each row, the rows
            are padded to a multiple of 4. `dequantize` then needs `s.T`.
        return_transpose_only: Leaves out the result for `x` itself. Needs `input_transpose`.
        using_pow2_scale: Takes the rule "pow2" in place of "multiply".
        using_ue8m0_scale: Takes that rule too, and packs four exponents of a row into an int32.
        quant_method: The block, "1x128" or "128x128".
        output_type: "e4m3" or "e5m2".

    Returns:
        `(q, s)`, `(q, s, qT, sT)` or `(qT, sT)`, all contiguous.
    """
    return tuple(
        operators_for(x).fp8_quant_blockwise(
            x,
            real("epsilon", epsilon),
            flag("input_transpose", input_transpose),
            flag("output_scale_transpose", output_scale_transpose),
            flag("return_transpose_only", return_transpose_only),
            flag("using_pow2_scale", using_pow2_scale),
            flag("using_ue8m0_scale", using_ue8m0_scale),
            *choice("quant_method", quant_method, _options.QUANT_METHODS),
            dtype_name("output_type", output_type, FORMATS),
        )
    )


def rms_norm_quant(
    x: Array,
    gamma: Array,
    beta: Array | None,
    scale: Array,
    offset: Array,
    epsilon: float = 1e-6,
    dst_dtype: object = "int8",
) -> Array:
    """torch_npu's operator: the codes of `(rms_norm(x) * gamma + beta) / scale + offset`.

    Args:
        x: `[..., D]` in float32, float16 or bfloat16.
        gamma: `[D]` or `[1, D]`, in the dtype of `x` or float32.
        beta: Like `gamma`, or None.
        scale: One element of a float type, on the device of `x`.
        offset: One element of a float type or int8, on that device too.
        epsilon: Added to the mean square.
        dst_dtype: A format by name, by dtype or by torch_npu's number: 1 "int8", 290 "hif8",
            291 "e5m2", 292 "e4m3".
    """
    arrays = (x, gamma, scale, offset) if beta is None else (x, gamma, beta, scale, offset)
    format = _options.format_name_or_number("dst_dtype", dst_dtype)
    codes: Array = operators_for(*arrays).rms_norm_quant(
        x, gamma, beta, scale, offset, real("epsilon", epsilon), format
    )
    return codes
