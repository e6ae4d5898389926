"""The operators under `torch.vmap`. Each sample gets the bytes of a call of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from halquant import _checks
from halquant._description import MAX_RANK, Arguments, Form, Operator

# Each result, with the dimension of its batch. It is None for one that all samples share.
Results = list[tuple[Tensor, int | None]]


def _has_batch(form: Form) -> bool:
    return form.position_along(0) == 0 and form.dims[0].unit is None


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    if parts[0].dtype != torch.float4_e2m1fn_x2:
        return torch.stack(list(parts))
    # PyTorch stacks these only in some layouts.
    stack = parts[0].new_empty(len(parts), *parts[0].shape)
    for n, part in enumerate(parts):
        stack[n].copy_(part)
    return stack


def _as_one_call(
    operator: Operator, arguments: Arguments, batched: set[str], size: int
) -> Results | None:
    """Makes the batch a first dimension, or more rows of a matrix. None if samples would mix."""

    def joined(name: str) -> Tensor:
        tensor: Tensor = arguments[name]
        stack = tensor if name in batched else tensor.expand(size, *tensor.shape)
        return stack.flatten(0, 1) if operator.takes_matrix else stack

    main = joined(operator.main)
    if main.dim() > MAX_RANK or arguments.get("counts") is not None:  # These fix the rank.
        return None
    call = {**arguments, operator.main: main}
    if call.get("axis", -1) >= 0:
        call["axis"] += 1
    description = operator.describe(call)
    if 0 in description.units:
        return None
    for name, value in arguments.items():
        if isinstance(value, Tensor) and name != operator.main:
            form = description.forms(name, main)[0]
            if _has_batch(form):
                call[name] = joined(name)
            elif name in batched or form.position_along(0) is not None:
                return None
    for form in description.results:
        if not _has_batch(form) and (form.gradient_of or form.position_along(0) is not None):
            return None

    def parted(result: Tensor) -> Tensor:
        return result.unflatten(0, (size, len(result) // size)) if operator.takes_matrix else result

    pairs = zip(operator(call), description.results, strict=True)
    return [(parted(result), 0) if _has_batch(form) else (result, None) for result, form in pairs]


def run(operator: Operator, info: Any, dims: Sequence[int | None], *values: Any) -> tuple[Any, Any]:
    size, arguments, batched = info.batch_size, operator.by_name(values), set()
    for name, dim in zip(list(arguments), dims, strict=False):
        if dim is not None:
            arguments[name] = arguments[name].movedim(dim, 0)
            batched.add(name)
        elif name in operator.written(arguments):
            raise ValueError(f"{name} is not batched; under vmap an output must be")

    def sample(take: Callable[[Tensor], Tensor]) -> Arguments:
        return arguments | {name: take(arguments[name]) for name in batched}

    # The batch's dimension must not make up for one that a sample lacks.
    blank = sample(lambda tensor: tensor.new_empty(tensor.shape[1:]))
    description = _checks.check(operator, blank)
    results: Results | None
    if size == 0:
        likes = _checks.empty_results(operator, blank, description)
        results = [(like.expand(0, *like.shape), 0) for like in likes]
    elif (results := _as_one_call(operator, arguments, batched, size)) is None:
        each = [operator(sample(lambda tensor, n=n: tensor[n])) for n in range(size)]  # type: ignore[misc]
        results = [(_stacked(parts), 0) for parts in zip(*each, strict=True)]
    return (
        operator.as_returned([result for result, _ in results]),
        operator.as_returned([dim for _, dim in results]),
    )
