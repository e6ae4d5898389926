"""Turns options into the plain values that the operators take. The runtime checks their ranges.

torch.compile traces all of this, so it keeps to simple Python.
"""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

from halquant import _native

_Value = TypeVar("_Value")

# The constants of halquant.h.
WHOLE_ROW = -1
RULES = {"divide": 0, "multiply": 1, "pow2": 2}
SCALE_LAYOUTS = {"plain": 0, "scaled_mm": 1, "deepgemm": 2}

QUANT_METHODS = {"1x128": (1, 128), "128x128": (128, 128)}

# From halquant's name for a dtype to that of PyTorch and NumPy.
FLOATS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
FORMATS = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "hif8": "uint8", "int8": "int8"}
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


def dtype_name(name: str, value: object, choices: Mapping[str, str]) -> str:
    """Takes a dtype of PyTorch or NumPy, a NumPy scalar type, or either kind of name."""
    if isinstance(value, str) and value in choices:
        return value
    spelled = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
    for ours, theirs in choices.items():
        if spelled == theirs:
            return ours
    raise _wrong_choice(name, value, choices)


def format_name_or_number(name: str, value: Any) -> str:
    if not is_integer(value):
        return dtype_name(name, value, FORMATS)
    for number, format in TORCH_NPU_FORMATS.items():
        if value == number:
            return format
    raise _wrong_choice(name, value, TORCH_NPU_FORMATS)


def block_sides(block: object) -> tuple[int, int]:
    if isinstance(block, str):
        if block == "row":
            return 1, WHOLE_ROW
    elif isinstance(block, tuple | list):
        for sides in QUANT_METHODS.values():
            if tuple(block) == sides:
                return sides
    raise ValueError(f"block is {block!r}; it must be 'row', (1, 128) or (128, 128)")
