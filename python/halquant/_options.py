"""Turns options into the plain values that the operators take. The runtime checks their ranges.

torch.compile traces all of this, so it keeps to simple Python.
"""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

from halquant import _native

_Value = TypeVar("_Value")

Block = tuple[int, int]


class Format(NamedTuple):
    codes: str
    codes_per_element: int
    scales: str | None  # None for the dtype of the values.
    default_block: Block


# The runtime's tables, which _native.pyi describes.
DTYPES, FLOATS = _native.DTYPES, _native.FLOATS
FORMATS = {name: Format(*row) for name, row in _native.FORMATS.items()}
RULES, DEFAULT_RULE = _native.RULES, _native.DEFAULT_RULE
SCALE_LAYOUTS, SWIZZLE_TILE = _native.SCALE_LAYOUTS, _native.SWIZZLE_TILE
DEFAULT_BLOCK, WHOLE_ROW, WHOLE_TENSOR = (
    _native.DEFAULT_BLOCK,
    _native.WHOLE_ROW,
    _native.WHOLE_TENSOR,
)

# A format that is named after its codes may also be given as their dtype.
FORMAT_SPELLINGS = {name: DTYPES.get(name, name) for name in FORMATS}
BYTE_FORMATS = {name: DTYPES[name] for name in FORMATS if name in DTYPES}
NAMED_BLOCKS = {"row": WHOLE_ROW, "tensor": WHOLE_TENSOR}

# Paddle's and torch_npu's spellings.
QUANT_METHODS = {"1x128": (1, 128), "128x128": (128, 128)}
TORCH_NPU_FORMATS = {1: "int8", 290: "hif8", 291: "e5m2", 292: "e4m3"}


def _wrong_type(name: str, value: object, wanted: str) -> TypeError:
    return TypeError(f"{name} has type {type(value).__name__}; it must be {wanted}")


def _wrong_choice(name: str, value: object, choices: Mapping[Any, object]) -> ValueError:
    return ValueError(f"{name} is {value!r}; it must be one of {', '.join(map(repr, choices))}")


def is_integer(value: object) -> bool:
    return isinstance(value, int) or (not isinstance(value, float) and isinstance(value, Integral))


def real(name: str, value: Any) -> float:
    if isinstance(value, float):
        return value
    if not isinstance(value, int | Real):
        raise _wrong_type(name, value, "a number")
    try:
        return float(value) if isinstance(value, int) else _native.to_float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float") from None


def integer(name: str, value: Any, bits: int = 32) -> int:
    if isinstance(value, int) and -(2**31) <= value < 2**31:
        return value
    if not is_integer(value):
        raise _wrong_type(name, value, "an integer")
    result = int(value)
    limit = 1 << (bits - 1)
    if not -limit <= result < limit:
        raise ValueError(f"{name} is {result}; it must fit in {bits} bits")
    return result


def flag(name: str, value: Any) -> bool:
    if isinstance(value, bool):
        return value
    if getattr(value, "ndim", 0) > 0 or value not in (0, 1):
        raise _wrong_type(name, value, "True or False")
    return bool(value)


def choice(name: str, value: object, choices: Mapping[str, _Value]) -> _Value:
    if not isinstance(value, str) or value not in choices:
        raise _wrong_choice(name, value, choices)
    return choices[value]


def spelling(dtype: object) -> str:
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def dtype_name(name: str, value: object, choices: Mapping[str, str]) -> str:
    """Takes a dtype of PyTorch or NumPy, a NumPy scalar type, or either kind of name."""
    if isinstance(value, str) and value in choices:
        return value
    spelled = spelling(value)
    for ours, theirs in choices.items():
        if spelled == theirs:
            return ours
    raise _wrong_choice(name, value, choices)


def format_name_or_number(name: str, value: Any) -> str:
    if not is_integer(value):
        return dtype_name(name, value, BYTE_FORMATS)
    for number, format in TORCH_NPU_FORMATS.items():
        if value == number:
            return format
    raise _wrong_choice(name, value, TORCH_NPU_FORMATS)


def block_sides(block: object) -> Block:
    if block is None:
        return DEFAULT_BLOCK
    if isinstance(block, str):
        if block in NAMED_BLOCKS:
            return NAMED_BLOCKS[block]
    elif isinstance(block, tuple | list) and len(block) == 2:
        rows, columns = integer("block[0]", block[0]), integer("block[1]", block[1])
        if rows > 0 and columns > 0:
            return rows, columns
    raise ValueError(f"block is {block!r}; it must be 'row', 'tensor' or a pair such as (1, 128)")


def quantization(
    format: object,
    block: object,
    rule: object,
    amax_floor: object,
    scale_max: object,
    scale_layout: object,
    scale: object,
    global_scale: object,
    counts: object,
) -> tuple[Any, ...]:
    """The arguments that end a call of an operator that quantizes."""
    return (
        dtype_name("format", format, FORMAT_SPELLINGS),
        *block_sides(block),
        DEFAULT_RULE if rule is None else choice("rule", rule, RULES),
        real("amax_floor", amax_floor),
        None if scale_max is None else real("scale_max", scale_max),
        choice("scale_layout", scale_layout, SCALE_LAYOUTS),
        scale,
        global_scale,
        counts,
    )
