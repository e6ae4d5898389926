"""Skips PyTorch's dispatcher when it has nothing to do: it costs as much as a kernel launch."""

from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

import halquant.ops  # noqa: F401
from halquant import _native

_PLAIN = frozenset({torch.Tensor, torch.nn.Parameter})


def operators_for_tensors(arrays: tuple[Any, ...], differentiable: bool) -> Any:
    is_watched = (
        is_dynamo_compiling()
        or has_torch_function(arrays)
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _get_tracing_state()
    )
    if not is_watched:
        records = differentiable and torch.is_grad_enabled()
        for array in arrays:
            if type(array) not in _PLAIN or array.is_meta or (records and array.requires_grad):
                break
        else:
            return _native
    # The extension refuses by name what is no tensor.
    are_tensors = all(hasattr(array, "__torch_function__") for array in arrays)
    return torch.ops.halquant if are_tensors else _native
