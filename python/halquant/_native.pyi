from collections.abc import Callable
from typing import Any

version: str

# From halquant's name for a dtype to PyTorch's: all of them, and those that values may have.
DTYPES: dict[str, str]
FLOATS: dict[str, str]
# The fields of `_options.Format`.
FORMATS: dict[str, tuple[str, int, str | None, tuple[int, int]]]
RULES: dict[str, int]
SCALE_LAYOUTS: dict[str, int]
DEFAULT_RULE: int
DEFAULT_BLOCK: tuple[int, int]
WHOLE_ROW: tuple[int, int]
WHOLE_TENSOR: tuple[int, int]
SWIZZLE_TILE: tuple[int, int]

# The format that two dtypes tell, by PyTorch's names for them.
def format_of(codes: str, scales: str, /) -> str | None: ...
def to_float(number: object, /) -> float: ...
def release_openmp_threads() -> None: ...

# One function for each operator of ops.py.
def __getattr__(name: str) -> Callable[..., Any]: ...
