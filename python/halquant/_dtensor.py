"""The operators on a `DTensor`. Importing this registers them.

The main tensor stays where it is, unless its shards cut through what an operator reduces. The other
tensors move to match it, and each process runs the kernel on its own shards.
`register_sharding` cannot say that a shard must hold whole blocks, or where the groups of some
columns lie in a flat list of scales.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

import halquant.ops  # noqa: F401
from halquant import _checks, _registry
from halquant._description import UNCUT, Form, Operator

# For each dimension of the mesh, the one of the main tensor that is cut along it.
Cuts = Sequence[int | None]


def _shards(tensor: DTensor, dim: int) -> int:
    sizes = zip(tensor.device_mesh.shape, tensor.placements, strict=True)
    return math.prod(size for size, placement in sizes if placement == Shard(dim))


def _cuts(main: DTensor, forms: Iterable[Form], units: Mapping[int, int]) -> Cuts:
    """The cuts of `main` that may stay."""
    needs = [*units.items(), *((dim.along, dim.unit) for form in forms for dim in form.dims)]

    def may_stay(dim: int) -> bool:
        return all(
            unit != UNCUT and main.shape[dim] % (unit * _shards(main, dim)) == 0
            for along, unit in needs
            if along == dim and unit is not None
        )

    return [
        one.dim if type(one) is Shard and may_stay(one.dim) else None for one in main.placements
    ]


def _placements(cuts: Cuts, form: Form) -> tuple[Placement, ...]:
    def placement(cut: int) -> Placement:
        if (position := form.position_along(cut)) is not None:
            return Shard(position)
        return Partial() if form.gradient_of else Replicate()

    return tuple(Replicate() if cut is None else placement(cut) for cut in cuts)


def _wrap(local: Tensor, mesh: Any, placements: Sequence[Placement], like: Tensor) -> DTensor:
    return DTensor.from_local(local, mesh, placements, shape=like.shape, stride=like.stride())


def _local(tensor: DTensor, placements: Sequence[Placement]) -> Tensor:
    if tuple(tensor.placements) == tuple(placements):
        return tensor._local_tensor
    mesh, dtype = tensor.device_mesh, tensor.dtype
    if dtype.itemsize == 1:  # Gloo moves no FP8.
        tensor = _wrap(tensor._local_tensor.view(torch.uint8), mesh, tensor.placements, tensor)
    local = tensor.redistribute(mesh, placements)._local_tensor
    return local.view(dtype) if dtype.itemsize == 1 else local


def _replicated(tensor: Tensor, mesh: Any) -> DTensor:
    return _wrap(tensor, mesh, [Replicate()] * mesh.ndim, tensor)


def _whole(tensor: DTensor) -> Tensor:
    return _local(tensor, [Replicate()] * tensor.device_mesh.ndim)


def _reshaped(tensor: DTensor, shape: Sequence[int]) -> DTensor:
    return _replicated(_whole(tensor).reshape(shape), tensor.device_mesh)


def _distributed(name: str, tensor: Tensor, mesh: Any) -> DTensor:
    if tensor.requires_grad:  # PyTorch 2.11 cannot move such a one while nothing is recorded.
        tensor = tensor.detach()
    if isinstance(tensor, DTensor):
        if tensor.device_mesh != mesh:
            raise ValueError(f"{name} is on {tensor.device_mesh}; it must be on {mesh}")
        return tensor
    # PyTorch's own rule.
    if tensor.numel() != 1 and not DTensor._op_dispatcher._allow_implicit_replication:
        raise TypeError(f"{name} is a plain tensor; it must be a DTensor, as another argument is")
    return _replicated(tensor, mesh)


def _as_gradient(result: DTensor, of: Tensor) -> Tensor:
    """Gives a gradient the shape, dtype and placements of its tensor."""
    if result.shape != of.shape:
        result = _reshaped(result, of.shape)
    if not isinstance(of, DTensor):
        return _whole(result).to(of.dtype)
    placements = [Replicate() if one.is_partial() else one for one in of.placements]
    like = torch.empty(of.shape, device="meta")
    return _wrap(_local(result, placements).to(of.dtype), of.device_mesh, placements, like)


def _largest(local: Tensor, mesh: Any, cuts: Cuts) -> Tensor:
    """The largest magnitude in all shards. A NaN counts as infinite, or the maximum may lose it."""
    own = torch.linalg.vector_norm(local, math.inf) if local.numel() else local.new_zeros(())
    own = own.float().nan_to_num(math.inf, math.inf).view(1)
    placements = [Replicate() if cut is None else Partial("max") for cut in cuts]
    return _whole(_wrap(own, mesh, placements, own)).to(local.dtype)


@torch.no_grad()
def _run(operator: Operator, _class: type, _op: Any, _types: Any, values: Any, _keys: Any) -> Any:
    given = operator.by_name(values)
    mesh = next(value.device_mesh for value in values if isinstance(value, DTensor))
    tensors = {n: _distributed(n, v, mesh) for n, v in given.items() if isinstance(v, Tensor)}
    blank = given | {
        n: torch.empty(t.shape, dtype=t.dtype, device="meta") for n, t in tensors.items()
    }
    description, main = _checks.check(operator, blank), tensors[operator.main]

    def form_of(name: str) -> Form:
        choices = description.forms(name, main)
        return next((form for form in choices if form.shape == tensors[name].shape), choices[0])

    forms, with_largest = {name: form_of(name) for name in tensors}, description.with_largest
    units = {} if with_largest else description.units
    cuts = _cuts(main, [*forms.values(), *description.results], units)
    sums = {form.gradient_of for form in description.results} - {operator.main}

    def is_unflattened(form: Form) -> bool:
        """A flat tensor lines up with the main one only if that is cut into equal bands of rows."""
        return form.is_flat and (_shards(main, 1) > 1 or main.shape[0] % _shards(main, 0) != 0)

    shards, unflattened = {}, {}
    for name, tensor in tensors.items():
        form = forms[name]
        wanted = _placements(cuts, form)
        if name in operator.outputs and tuple(tensor.placements) != wanted:
            raise ValueError(f"{name} has placements {tensor.placements}; they must be {wanted}")
        if is_unflattened(form):
            unflattened[name] = _local(_reshaped(tensor, [dim.size for dim in form.dims]), wanted)
            shards[name] = unflattened[name].reshape(-1, 1)
        else:
            shards[name] = _local(tensor, wanted)
        if name in sums:
            shards[name] = shards[name].float()  # So that the processes' sums are narrowed once.

    if with_largest and any(cut is not None for cut in cuts):
        local_results = with_largest(_largest(shards[operator.main], mesh, cuts), given | shards)
        for name, local in zip(operator.outputs, local_results, strict=False):
            shards[name].copy_(local.view(shards[name].dtype))
    else:
        local_results = operator(given | shards)

    results: list[Tensor] = []
    likes = _checks.empty_results(operator, blank, description)
    for form, like, local in zip(description.results, likes, local_results, strict=False):
        if (of := form.gradient_of) in unflattened:
            local, like = local.view_as(unflattened[of]), like.view([dim.size for dim in form.dims])
        result = _wrap(local, mesh, _placements(cuts, form), like)
        results.append(_as_gradient(result, given[of]) if of else result)
    return operator.as_returned(results)


for _operator in _registry.operators:
    torch.library.register_torch_dispatch(
        _operator.overload, DTensor, partial(_run, _operator), lib=_registry.library
    )
