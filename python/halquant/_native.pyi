from collections.abc import Callable
from typing import Any

version: str

# One function for each schema in ops.py.
def __getattr__(name: str) -> Callable[..., Any]: ...
