"""Refuses, for tensors that have no values, the calls that the runtime would refuse.

The runtime itself judges dtypes and options, in a call on empty arrays. Devices and shapes are
compared here. A size that is a symbol is left to the real call, so that tracing gains no guard.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch._ops import OpOverload

from halquant import _native
from halquant._fakes import ceil_div, round_up_to_4
from halquant._options import WHOLE_ROW

Shape = tuple[int, ...]
Arguments = Mapping[str, Any]
# From the shape of the main tensor and the arguments, the shapes that each other tensor may have.
Rule = Callable[[Shape, Arguments], dict[str, list[Shape]]]


def by_name(operator: OpOverload, arguments: Sequence[Any]) -> dict[str, Any]:
    names = (parameter.name for parameter in operator._schema.arguments)
    return dict(zip(names, arguments, strict=True))


def main_tensor(arguments: Arguments) -> str:
    """The argument that the others have to match."""
    return next(name for name in arguments if name != "g")


def _check_rank(arguments: Arguments, least: int, most: int = 8) -> None:
    name = main_tensor(arguments)
    if not least <= (rank := arguments[name].dim()) <= most:
        wanted = least if least == most else f"from {least} to {most}"
        raise ValueError(f"{name} has rank {rank}; it must be {wanted}")


def no_others(_shape: Shape, _arguments: Arguments) -> dict[str, list[Shape]]:
    return {}


def _scales(shape: Shape, arguments: Arguments) -> list[Shape]:
    rows, columns = arguments["block_rows"], arguments["block_columns"]
    _check_rank(arguments, 2 if rows > 1 else 1)
    if columns == WHOLE_ROW:
        return [shape[:-1], (*shape[:-1], 1)]
    is_packed = not arguments["scales"].dtype.is_floating_point
    across = ceil_div(shape[-1], 512 if is_packed else 128)
    if len(shape) == 1:
        return [(across,)]
    down = ceil_div(shape[-2], 128) if rows > 1 else shape[-2]
    padded = (down, round_up_to_4(across)) if rows > 1 else (round_up_to_4(down), across)
    return [(*shape[:-2], down, across), (*shape[:-2], *padded)]


def dequantize(shape: Shape, arguments: Arguments) -> dict[str, list[Shape]]:
    return {"scales": _scales(shape, arguments)}


def quantize_into(shape: Shape, arguments: Arguments) -> dict[str, list[Shape]]:
    scales, given = _scales(shape, arguments), arguments["scales"].shape
    if arguments["block_columns"] != WHOLE_ROW:
        least = scales[0]
        pairs = zip(given[-2:], least[-2:], strict=False)
        is_enough = not any(_are_numbers(*pair) and pair[0] < pair[1] for pair in pairs)
        scales = [least]
        if is_enough and len(given) == len(least):
            scales.append((*least[:-2], *given[-2:]))
    return {"codes": [shape], "scales": scales}


def rms_norm_quant(shape: Shape, arguments: Arguments) -> dict[str, list[Shape]]:
    _check_rank(arguments, 1)
    per_column = [shape[-1:], (1, shape[-1])]
    numbers = {name: [(1,) * arguments[name].dim()] for name in ("scale", "offset")}
    return {"gamma": per_column, "beta": per_column, **numbers}


def per_channel_affine(shape: Shape, arguments: Arguments) -> dict[str, list[Shape]]:
    _check_rank(arguments, 1)
    axis, rank = arguments["axis"], len(shape)
    if not -rank <= axis < rank:
        raise ValueError(f"axis is {axis}; it must be from {-rank} to {rank - 1}")
    return {"scale": [(shape[axis],)], "zero_point": [(shape[axis],)]}


def qat_per_tensor(_shape: Shape, arguments: Arguments) -> dict[str, list[Shape]]:
    _check_rank(arguments, 2, 2)
    return {"scale": [(1, 1)]}


def qat_per_channel(shape: Shape, arguments: Arguments) -> dict[str, list[Shape]]:
    _check_rank(arguments, 2, 2)
    return {"scale": [(shape[0], 1)]}


def qat_per_group(shape: Shape, arguments: Arguments) -> dict[str, list[Shape]]:
    _check_rank(arguments, 2, 2)
    (rows, columns), size = shape, arguments["group_size"]
    if size < 1:
        raise ValueError(f"group_size is {size}; it must be positive")
    if _are_numbers(columns) and columns % size != 0:
        raise ValueError(
            f"group_size is {size}; it must divide the length of a row of weight, {columns}"
        )
    return {name: [(rows * (columns // size), 1)] for name in ("scale", "offset")}


def _are_numbers(*sizes: object) -> bool:
    return all(type(size) is int for size in sizes)


def _may_equal(left: Sequence[int], right: Sequence[int]) -> bool:
    if len(left) != len(right):
        return False
    return not any(_are_numbers(a, b) and a != b for a, b in zip(left, right, strict=True))


def _zeros_like(name: str, tensor: Tensor, shape: Shape) -> Any:
    try:
        return np.zeros(shape, str(tensor.dtype).removeprefix("torch."))
    except TypeError:
        raise TypeError(f"{name} has dtype {tensor.dtype}, which no operator takes") from None


def check(operator: OpOverload, rule: Rule, values: Sequence[Any]) -> None:
    arguments = by_name(operator, values)
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    main = main_tensor(arguments)
    shape, device = tuple(tensors[main].shape), tensors[main].device

    def allowed(shape: Shape) -> dict[str, list[Shape]]:
        return {main: [shape], "g": [shape], **rule(shape, arguments)}

    empty = allowed((0,) * len(shape))
    arrays = {name: _zeros_like(name, tensor, empty[name][0]) for name, tensor in tensors.items()}
    getattr(_native, operator._opname)(*(arguments | arrays).values())

    shapes = allowed(shape)
    for name, tensor in tensors.items():
        if tensor.device != device:
            raise ValueError(
                f"{name} is on device {tensor.device}; it must be on {device}, as {main} is"
            )
        if not any(_may_equal(tensor.shape, wanted) for wanted in shapes[name]):
            choices = " or ".join(dict.fromkeys(str(list(wanted)) for wanted in shapes[name]))
            raise ValueError(f"{name} has shape {list(tensor.shape)}; it must be {choices}")
