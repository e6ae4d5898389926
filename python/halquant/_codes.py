"""The functions that write or read codes. None of them has a gradient."""

from typing import Any, Literal

from halquant import _options
from halquant._arrays import Array, given, operators_for
from halquant._options import (
    BYTE_FORMATS,
    FLOATS,
    FORMAT_SPELLINGS,
    SCALE_LAYOUTS,
    block_sides,
    choice,
    dtype_name,
    flag,
    quantization,
    real,
)

Block = Literal["row", "tensor"] | tuple[int, int]
Rule = Literal["divide", "multiply", "pow2", "ceil", "even", "floor"]
ScaleLayout = Literal["plain", "scaled_mm", "deepgemm", "swizzled"]


def call_quantizer(
    name: str, x: Array, others: tuple[Any, ...], arguments: tuple[Any, ...], out: object
) -> tuple[Array, Array]:
    """Calls an operator that returns codes and scales. `others` are the arrays in `arguments`."""
    if out is None:
        codes, scales = getattr(operators_for(x, *others), name)(x, *arguments)
        return codes, scales
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise TypeError("out must be None or a pair, (codes, scales)")
    codes, scales = out
    operators = operators_for(x, *others, codes, scales, tracked=(codes, scales))
    getattr(operators, name + "_into")(x, codes, scales, *arguments)
    return codes, scales


def quantize(
    x: Array,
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
    """Gives each block of `x` a scale and each element a code, so that code * scale is near x.

    >>> x = numpy.array([[1.0, -6.0, 0.5, 3.0]], "float32")
    >>> codes, scales = halquant.quantize(x, "mxfp4")
    >>> halquant.dequantize(codes, scales, dtype="float32")
    array([[ 1. , -6. ,  0.5,  3. ]], dtype=float32)

    A format takes these blocks and rules. The first of each is its default.

        format      blocks                               rules                   scales
        e4m3, e5m2  row, (1, 128), (128, 128), tensor    divide, multiply, pow2  float32
        hif8, int8  row, tensor                          divide, multiply, pow2  float32
        mxfp8       (1, 32)                              ceil, even, floor       float8_e8m0fnu
        mxfp4       (1, 32)                              even, ceil, floor       float8_e8m0fnu
        nvfp4       (1, 16)                              none                    float8_e4m3fn
        int4        (1, 128), (1, 64), (1, 32)           none                    the dtype of x

    Args:
        x: `[..., M, N]` in float32, float16 or bfloat16. In 4 bits, N must be even.
        format: A name from the table. The first four may also be given as the dtype of the codes.
        block: The elements that share a scale. Blocks at an edge are smaller.
        rule: "divide" encodes `x / scale`, "multiply" encodes `x * m` and stores `1 / m`, and
            "pow2" first rounds `m` down to a power of two. "ceil" takes the least power of two that
            clips nothing. "floor" takes it from the exponent of the block's largest magnitude, and
            "even" first rounds that magnitude as a code is rounded.
        amax_floor: The least value that a block's largest magnitude is taken to have. Like
            `scale_max`, it is only for the first four formats, without `scale`.
        scale_max: What that magnitude is scaled to, from 4 to the format's largest value. By
            default that value, but 15 for "hif8".
        scale_layout: "plain" is contiguous. "scaled_mm" and "deepgemm" are the shapes, strides and
            padding that PyTorch's scaled matrix product and DeepGEMM take on Hopper. "swizzled" is
            the order in which Blackwell's matrix products read one-byte scales.
        scale: For the first four formats, one float32 on the device of `x` that is the scale of
            the whole tensor. Nothing is then measured.
        global_scale: One float32 on the device of `x`, which "nvfp4" needs. See `global_scale`.
        counts: For `x` of `[E, T, N]` and a block inside a row: int32 `[E]` on the device of `x`,
            the rows in use of each matrix. The others are not read, and their codes and scales
            are not written, so in new arrays they are arbitrary.
        out: Codes and scales to write into and return. uint8 may stand for any one-byte dtype.
            The scales are used with the strides that they have, but swizzled ones must be
            contiguous matrices.

    Returns:
        The codes and the scales. Codes have the shape of `x`, or `[..., M, N/2]` in 4 bits, where
        the first of a pair is the low half of its byte. Plain scales are `[..., M]` for rows, `[1]`
        for the tensor, and `[..., ceil(M/R), ceil(N/C)]` for a block `(R, C)`. Swizzled ones have
        those two sizes rounded up to 128 and to 4. A block with a NaN or an infinity gets a NaN
        scale.
    """
    options = quantization(
        format, block, rule, amax_floor, scale_max, scale_layout, scale, global_scale, counts
    )
    return call_quantizer("quantize", x, given(scale, global_scale, counts), options, out)


def quantize_with_transpose(
    x: Array,
    format: object = "e4m3",
    block: Block | None = None,
    rule: Rule | None = None,
    amax_floor: float = 0.0,
    *,
    scale_max: float | None = None,
    scale_layout: ScaleLayout = "plain",
) -> tuple[Array, Array, Array, Array]:
    """Returns `(*quantize(x, ...), *quantize(x.mT, ...))`, as a layer's backward pass needs.

    >>> x = numpy.array([[127.0, -1.0], [0.0, 254.0]], "float32")
    >>> codes, scales, codes_t, scales_t = halquant.quantize_with_transpose(x, "int8")
    >>> codes_t
    array([[127,   0],
           [  0, 127]], dtype=int8)

    It reads `x` once, or twice for "row" and "tensor". The format is "e4m3" or "e5m2", or "int8" by
    row. The options are those of `quantize`.
    """
    options = quantization(
        format, block, rule, amax_floor, scale_max, scale_layout, None, None, None
    )
    codes, scales, codes_t, scales_t = operators_for(x).quantize_with_transpose(x, *options)
    return codes, scales, codes_t, scales_t


def global_scale(x: Array) -> Array:
    """Returns the global scale that "nvfp4" should have for `x`: a float32 of shape `[1]`.

    >>> x = numpy.array([[1.0, -6.0, 0.5, 3.0]], "float32")
    >>> g = halquant.global_scale(x)
    >>> codes, scales = halquant.quantize(x, "nvfp4", global_scale=g)
    >>> halquant.dequantize(codes, scales, dtype="float32", global_scale=g)
    array([[ 1. , -6. ,  0.5,  3. ]], dtype=float32)

    It is 2688 divided by the largest magnitude in `x`, or 1 if that is 0 or not finite.
    """
    scale: Array = operators_for(x).global_scale(x)
    return scale


def dequantize(
    codes: Array,
    scales: Array,
    block: Block | None = None,
    dtype: object = "bfloat16",
    *,
    format: object = None,
    global_scale: Array | None = None,
    scale_layout: ScaleLayout | None = None,
) -> Array:
    """Returns the values that codes and scales stand for. Finite factors saturate.

    >>> codes, scales = halquant.quantize(numpy.full((1, 2), -15, "float32"), "int4", (1, 32))
    >>> halquant.dequantize(codes, scales, (1, 32), "float32", format="int4")
    array([[-16., -16.]], dtype=float32)

    Args:
        codes: As from `quantize`.
        scales: As from `quantize` with this block. Those that `fp8_quant_blockwise` transposed go
            in as `scales.T`. int32 scales are packed ue8m0, and need `(1, 128)`.
        block: The block that the codes were made with, if not the format's default.
        dtype: float32, float16 or bfloat16, as a dtype or by name.
        format: Needed only where the dtypes do not tell it: for uint8 codes with float32 scales,
            which may be "hif8" or "int4", and where uint8 stands for another one-byte dtype.
        global_scale: The one that "nvfp4" codes were made with.
        scale_layout: Needed only for "swizzled". The strides of `scales` tell the others.
    """
    arrays = (codes, scales) if global_scale is None else (codes, scales, global_scale)
    y: Array = operators_for(*arrays).dequantize(
        codes,
        scales,
        *block_sides(block),
        dtype_name("dtype", dtype, FLOATS),
        None if format is None else dtype_name("format", format, FORMAT_SPELLINGS),
        choice("scale_layout", "plain" if scale_layout is None else scale_layout, SCALE_LAYOUTS),
        global_scale,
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
            dtype_name("output_type", output_type, BYTE_FORMATS),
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
