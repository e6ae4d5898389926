"""Rounds a `DTensor` weight shard by shard, and moves tensors in and out of `DTensor`s."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from halquant.nn._layouts import Layout


def is_distributed(tensor: object) -> bool:
    # Importing DTensor takes most of a second, and some builds of PyTorch lack it.
    return type(tensor).__name__ == "DTensor"


def whole(tensor: Any) -> Tensor:
    result: Tensor = tensor.full_tensor() if is_distributed(tensor) else tensor
    return result


def placed_like(model: Any, values: Tensor) -> Tensor:
    """`values`, which every process has, in the shards of `model` if that has any."""
    if not is_distributed(model):
        return values
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(values, model.device_mesh, model.placements, src_data_rank=None)


def replicated(values: Tensor, mesh: Any) -> Any:
    from torch.distributed.tensor import DTensor, Replicate

    return DTensor.from_local(values, mesh, [Replicate()] * mesh.ndim, run_check=False)


def from_shard(shard: Tensor, mesh: Any, placements: Any, shape: tuple[int, ...]) -> Any:
    from torch.distributed.tensor import DTensor

    stride = torch.empty(shape, device="meta").stride()
    return DTensor.from_local(
        shard, mesh, placements, run_check=False, shape=torch.Size(shape), stride=stride
    )


def shard_apart_if_needed(quantizer: Any, weight: Tensor, arguments: dict[str, Any]) -> None:
    """Gives a quantizer an FSDP group of its own, if that of its weight cannot keep it in float32.

    FSDP refuses a group that trains two dtypes, and in float16 a scale's gradient underflows.
    """
    from torch.distributed.fsdp import FSDPModule, fully_shard

    is_narrow = weight.dtype != torch.float32 or arguments["mp_policy"].param_dtype == torch.float16
    is_trained = any(parameter.requires_grad for parameter in quantizer.parameters())
    if is_narrow and is_trained and not isinstance(quantizer, FSDPModule):
        inherited = ("mesh", "dp_mesh_dims", "offload_policy", "ignored_params")
        fully_shard(quantizer, **{name: arguments[name] for name in inherited if name in arguments})


def round_shards(
    round_plain: Callable[[Layout, Tensor, Tensor, Tensor | None], Tensor],
    layout: Layout,
    grid: tuple[int, int, int],
    weight: Any,
    scale: Tensor,
    offset: Tensor | None,
) -> Tensor:
    """Gives each shard the scales that it needs, out of `grid`: `[matrices, out, in]` of them.

    The weight is gathered only along a dimension whose shards would not line up with its scales'.
    """
    from torch.distributed.tensor import Partial, Replicate, Shard

    mesh = weight.device_mesh
    axes = ([0, 2, 1] if layout.is_transposed else [0, 1, 2])[-weight.dim() :]
    is_flattened = weight.dim() == 2 and layout.count > 1
    of_weight: list[Any] = [Replicate()] * mesh.ndim
    of_scale, of_gradient = of_weight.copy(), of_weight.copy()
    for index, placement in enumerate(weight.placements):
        if type(placement) is not Shard or weight.placements.count(placement) > 1 or is_flattened:
            continue
        axis, size = axes[placement.dim], weight.shape[placement.dim]
        if grid[axis] == size or grid[axis] % mesh.size(index) == 0:
            of_weight[index], of_scale[index] = placement, Shard(axis)
            of_gradient[index] = Shard(axis)
        elif grid[axis] == 1:
            of_weight[index], of_gradient[index] = placement, Partial()

    def share(values: Tensor) -> Tensor:
        shards = replicated(values.view(grid), mesh).redistribute(mesh, of_scale)
        local: Tensor = shards.to_local(grad_placements=of_gradient)
        return local.reshape(-1, 1)

    shard = weight.redistribute(mesh, of_weight).to_local()
    count = len(shard) if shard.dim() == 3 else layout.count
    rounded = round_plain(
        Layout(tuple(shard.shape), layout.is_transposed, count),
        shard,
        share(scale),
        None if offset is None else share(offset),
    )
    result: Tensor = from_shard(rounded, mesh, of_weight, layout.shape).redistribute(
        mesh, weight.placements
    )
    return result
