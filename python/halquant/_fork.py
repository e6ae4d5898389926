"""Leaves a forked child able to call, whatever the other threads were doing."""

import os
import sys
from importlib import import_module

# A child would wait for ever on an import that another thread had begun, so none is left to a
# first call but those that need PyTorch.
import ml_dtypes  # noqa: F401

from halquant import _native


def _before_fork() -> None:
    # PyTorch itself may be absent, or only partly imported.
    if hasattr(sys.modules.get("torch"), "compiler"):
        import_module("halquant._dispatch").register_for_dtensor()
        _native.release_openmp_threads()


os.register_at_fork(before=_before_fork)
