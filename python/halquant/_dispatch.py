"""Skips PyTorch's dispatcher when it has nothing to do: it costs as much as a kernel launch."""

import sys
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

import halquant.ops  # noqa: F401
from halquant import _native

_PLAIN = frozenset({torch.Tensor, torch.nn.Parameter})
_HAS_DISTRIBUTED = torch.distributed.is_available()


def register_for_dtensor() -> None:
    """Only once there can be one, since importing it is slow. A graph must not depend on that."""
    if _HAS_DISTRIBUTED and (is_dynamo_compiling() or "torch.distributed.tensor" in sys.modules):
        import halquant._dtensor  # noqa: F401


def operators_for_tensors(arrays: tuple[Any, ...], tracked: tuple[Any, ...]) -> Any:
    is_watched = (
        is_dynamo_compiling()
        or has_torch_function(arrays)
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _get_tracing_state()
    )
    if not is_watched:
        for array in arrays:
            if type(array) not in _PLAIN or array.is_meta:
                break
        else:
            if not (tracked and torch.is_grad_enabled() and torch._C._any_requires_grad(*tracked)):
                return _native
    # The extension refuses by name what is no tensor.
    if not all(hasattr(array, "__torch_function__") for array in arrays):
        return _native
    register_for_dtensor()
    return torch.ops.halquant
