"""The terms in which `ops.py` describes an operator.

Every tensor of a call is described by the dimensions of one of them, the main tensor. The checks,
the fake results, and the rules for `torch.vmap` and `DTensor` all follow from that. The runtime
knows the same shapes, but only for sizes that are numbers, and these may be symbols.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from halquant import _native

Arguments = Mapping[str, Any]

MAX_RANK = 8
# As a unit: the dimension cannot be cut at all.
UNCUT = 0


def are_numbers(*sizes: object) -> bool:
    """A check of a symbol is left to the real call, so that tracing gains no guard."""
    return all(type(size) is int for size in sizes)


@dataclass(frozen=True)
class Dim:
    size: int
    # The dimension of the main tensor that this one runs along, if any.
    along: int | None = None
    # None if the two match index for index. Otherwise, they can be cut alike only into equal parts,
    # of which those of the main tensor are a multiple of this.
    unit: int | None = None

    def blocks(self, length: int) -> "Dim":
        if length == 1:
            return self
        return Dim((self.size + length - 1) // length, self.along, length * (self.unit or 1))

    def times(self, factor: int) -> "Dim":
        return self if factor == 1 else Dim(self.size * factor, self.along, self.unit or 1)

    def padded(self, multiple: int) -> "Dim":
        return self.blocks(multiple).times(multiple)

    def uncut(self) -> "Dim":
        return Dim(self.size, self.along, UNCUT)


ONE = Dim(1)


@dataclass(frozen=True)
class Form:
    """The dimensions of a tensor. A result also has a dtype, or is the gradient of an argument."""

    dims: Sequence[Dim]
    dtype: torch.dtype | None = None
    gradient_of: str | None = None
    # If set, its matrices are column-major, with this stride between columns.
    column_stride: int | None = None
    # Whether its elements are stored as one column, `[count, 1]`.
    is_flat: bool = False

    def shape_of(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return (math.prod(sizes), 1) if self.is_flat else tuple(sizes)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shape_of([dim.size for dim in self.dims])

    def position_along(self, main_dim: int) -> int | None:
        return next((n for n, dim in enumerate(self.dims) if dim.along == main_dim), None)


@dataclass(frozen=True)
class Description:
    results: Sequence[Form]
    # By name, the forms that a tensor may have. One that is not here has the main tensor's.
    tensors: Mapping[str, Sequence[Form]] = field(default_factory=dict)
    # By dimension of the main tensor, a unit that the operator needs and that no form shows.
    units: Mapping[int, int] = field(default_factory=dict)
    # For an operator that needs nothing from other shards but the largest magnitude of all:
    # from that and a shard's arguments, its results. No shard is then gathered.
    with_largest: Callable[[Tensor, Arguments], Sequence[Tensor]] | None = None

    def forms(self, name: str, main: Tensor) -> Sequence[Form]:
        return self.tensors.get(name) or [Form(dims_of(main))]


def dims_of(main: Tensor) -> list[Dim]:
    return [Dim(size, n) for n, size in enumerate(main.shape)]


def require_rank(name: str, rank: int, least: int, most: int = MAX_RANK) -> None:
    if not least <= rank <= most:
        wanted = least if least == most else f"from {least} to {most}"
        raise ValueError(f"{name} has rank {rank}; it must be {wanted}")


# From the dimensions of the main tensor and the arguments. It raises what it cannot describe.
Describe = Callable[[list[Dim], Arguments], Description]


@dataclass(frozen=True)
class Operator:
    """`torch.ops.halquant.<name>`, whose kernel is the extension's function of that name."""

    name: str
    function: str  # The public one, which may choose among several operators.
    signature: str
    main: str
    describer: Describe
    # Whether the main tensor is one matrix. Otherwise it may have any leading dimensions.
    takes_matrix: bool = False

    @cached_property
    def overload(self) -> OpOverload:
        overload: OpOverload = getattr(torch.ops.halquant, self.name).default
        return overload

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """By name, in the order of the arguments. PyTorch leaves out those that end a call."""
        return {one.name: one.default_value for one in self.overload._schema.arguments}

    @cached_property
    def outputs(self) -> list[str]:
        """The arguments that it writes."""
        return [one.name for one in self.overload._schema.arguments if one.is_write]

    def written(self, arguments: Arguments) -> dict[str, Tensor]:
        """Those of them that a call has."""
        return {name: arguments[name] for name in self.outputs if arguments[name] is not None}

    @cached_property
    def kernel(self) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(_native, self.name)
        if not self.overload._schema.arguments[-1].has_default_value():
            return function
        defaults = tuple(self.defaults.values())

        def kernel(*values: Any) -> Any:
            try:
                return function(*values, *defaults[len(values) :])
            except ValueError:
                if not (copies := self._copies_of_overwritten_inputs(values)):
                    raise
            return function(*(self.by_name(values) | copies).values())

        return kernel

    def _copies_of_overwritten_inputs(self, values: Sequence[Any]) -> dict[str, Tensor]:
        """In PyTorch 2.11, Inductor drops the copy in `residual = x.clone()` and passes x twice.

        The runtime refuses that before it writes anything, so no other call pays for this.
        """
        tensors = {n: v for n, v in self.by_name(values).items() if isinstance(v, Tensor)}
        written = {
            tensors.pop(n).untyped_storage().data_ptr() for n in self.outputs if n in tensors
        }
        return {
            name: tensor.detach().clone()
            for name, tensor in tensors.items()
            if tensor.untyped_storage().data_ptr() in written
        }

    def by_name(self, values: Sequence[Any]) -> dict[str, Any]:
        return self.defaults | dict(zip(self.defaults, values, strict=False))

    def __call__(self, arguments: Arguments) -> list[Tensor]:
        """Calls it through the dispatcher."""
        results = self.overload(*arguments.values())
        return [results] if isinstance(results, Tensor) else list(results or ())

    def as_returned(self, results: Sequence[Any]) -> Any:
        returns = self.overload._schema.returns
        if len(returns) != 1:
            return tuple(results) or None
        return list(results) if isinstance(returns[0].type, torch.ListType) else results[0]

    def describe(self, arguments: Arguments) -> Description:
        dims = dims_of(arguments[self.main])
        require_rank(self.main, len(dims), *((2, 2) if self.takes_matrix else (0, MAX_RANK)))
        return self.describer(dims, arguments)
