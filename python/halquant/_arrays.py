"""Chooses who runs a call, by the kind of its arrays."""

from typing import TYPE_CHECKING, Any, TypeVar

from halquant import _native

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

Array = TypeVar("Array", "Tensor", "NDArray[Any]")


def operators_for(*arrays: object, tracked: tuple[object, ...] = ()) -> Any:
    """The extension or `torch.ops.halquant`, which have the same functions.

    Autograd has to see the call if one of `tracked` requires grad.
    """
    if not hasattr(arrays[0], "__torch_function__"):
        return _native
    # torch.compile runs an import statement for real, so this may be the first use of it.
    import halquant._dispatch as dispatch

    return dispatch.operators_for_tensors(arrays, tracked)


def given(*optional: object) -> tuple[Any, ...]:
    arrays: tuple[Any, ...] = ()
    for array in optional:
        if array is not None:
            arrays += (array,)
    return arrays


def is_being_compiled(array: object) -> bool:
    if not hasattr(array, "__torch_function__"):
        return False
    import torch

    return torch.compiler.is_dynamo_compiling()
