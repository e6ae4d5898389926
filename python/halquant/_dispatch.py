"""Skips PyTorch's dispatcher when it has nothing to do: it costs as much as a kernel launch."""

from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
from torch.overrides import has_torch_function

import halquant.ops  # noqa: F401
from halquant import _native


def operators_for_tensors(arrays: tuple[Any, ...], differentiable: bool) -> Any:
    for array in arrays:
        if not hasattr(array, "__torch_function__"):
            return _native  # which refuses it by name
    if torch.compiler.is_compiling() or has_torch_function(arrays):
        return torch.ops.halquant
    if _len_torch_dispatch_stack() or _are_functorch_transforms_active() or _get_tracing_state():
        return torch.ops.halquant
    records_gradients = differentiable and torch.is_grad_enabled()
    for array in arrays:
        is_plain = type(array) is torch.Tensor or type(array) is torch.nn.Parameter
        if not is_plain or array.is_meta or (records_gradients and array.requires_grad):
            return torch.ops.halquant
    return _native
