from collections.abc import Callable
from typing import Any

version: str

def to_float(number: object, /) -> float: ...
def release_openmp_threads() -> None: ...

# One function for each schema in ops.py.
def __getattr__(name: str) -> Callable[..., Any]: ...
