"""The operators under `torch.vmap`. Each sample gets the bytes of a call of its own.

A rule makes the whole batch one call where it can, and otherwise returns NotImplemented.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_map

from halquant._checks import by_name

# Takes the arguments, of which the named ones have the batch as their first dimension.
Rule = Callable[[OpOverload, dict[str, Any], set[str], int], Any]


def _all_batched(arguments: dict[str, Any], batched: set[str], size: int) -> dict[str, Any]:
    return {
        name: value.expand(size, *value.shape)
        if isinstance(value, Tensor) and name not in batched
        else value
        for name, value in arguments.items()
    }


def _has_room(arguments: dict[str, Any]) -> bool:
    return all(value.dim() <= 8 for value in arguments.values() if isinstance(value, Tensor))


def one_by_one(*_: object) -> Any:
    return NotImplemented


def leading(operator: OpOverload, arguments: dict[str, Any], batched: set[str], size: int) -> Any:
    """For an operator that takes leading dimensions on all of its tensors."""
    arguments = _all_batched(arguments, batched, size)
    return operator(*arguments.values()) if _has_room(arguments) else NotImplemented


def shared(*names: str) -> Rule:
    """The same, but for these tensors, which the whole batch must share."""

    def rule(operator: OpOverload, arguments: dict[str, Any], batched: set[str], size: int) -> Any:
        if not batched.isdisjoint(names):
            return NotImplemented
        arguments = _all_batched(arguments, batched.union(names), size)
        if arguments.get("axis", -1) >= 0:
            arguments["axis"] += 1
        return operator(*arguments.values()) if _has_room(arguments) else NotImplemented

    return rule


def rows(operator: OpOverload, arguments: dict[str, Any], batched: set[str], size: int) -> Any:
    """For an operator on matrices that treats each row by itself."""
    stacked = _all_batched(arguments, batched, size).values()
    results = operator(*(v.flatten(0, 1) if isinstance(v, Tensor) else v for v in stacked))
    return tree_map(lambda result: result.unflatten(0, (size, len(result) // size)), results)


def kernel(
    operator: OpOverload, rule: Rule, fake: Callable[..., Any]
) -> Callable[..., tuple[Any, Any]]:
    parameters = operator._schema.arguments
    outputs = [parameter.name for parameter in parameters if parameter.is_write]

    def run(info: Any, dims: Sequence[int | None], *values: Any) -> tuple[Any, Any]:
        size, arguments = info.batch_size, by_name(operator, values)
        batched = set()
        for name, dim in by_name(operator, dims).items():
            if dim is not None:
                arguments[name] = arguments[name].movedim(dim, 0)
                batched.add(name)
            elif name in outputs:
                raise ValueError(f"{name} is not batched; under vmap an output must be")

        def sample(take: Callable[[Tensor], Tensor]) -> list[Any]:
            return [take(value) if name in batched else value for name, value in arguments.items()]

        # The batch's dimension must not make up for one that a sample lacks.
        described = fake(*sample(lambda tensor: tensor.new_empty(tensor.shape[1:])))
        if size == 0:
            results = None if outputs else tree_map(lambda r: r.expand(0, *r.shape), described)
        elif (results := rule(operator, arguments, batched, size)) is NotImplemented:
            each = [operator(*sample(lambda tensor, n=n: tensor[n])) for n in range(size)]  # type: ignore[misc]
            results = None if outputs else tree_map(lambda *r: torch.stack(r), *each)
        return results, None if outputs else tree_map(lambda _: 0, results)

    return run
