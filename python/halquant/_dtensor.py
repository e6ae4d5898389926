"""The operators on a `DTensor`. Importing this registers them.

The main tensor stays where it is, unless its shards cut through what an operator reduces. The other
tensors move to match it, and each process runs the kernel on its own shards.
`register_sharding` cannot say that a shard must hold whole blocks, or where the groups of some
columns lie in a flat list of scales.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.utils._pytree import tree_flatten, tree_unflatten

from halquant import ops
from halquant._checks import Arguments, by_name, main_tensor
from halquant._fakes import ceil_div
from halquant._options import SCALE_LAYOUTS, WHOLE_ROW

# From each dimension of the main tensor to the one of another tensor that runs along it.
Dims = dict[int, int]
UNCUT = 0


@dataclass
class _Plan:
    # By dimension of the main tensor, what a shard's size must be a multiple of, if not 1.
    blocks: dict[int, int] = field(default_factory=dict)
    # The tensors that do not have the main tensor's dimensions.
    inputs: dict[str, Dims] = field(default_factory=dict)
    results: dict[int, Dims] = field(default_factory=dict)
    # The shape in which the flat small tensors line up with the main one.
    grid: tuple[int, int] | None = None


def _same(rank: int) -> Dims:
    return {dim: dim for dim in range(rank)}


def _blocks(x: DTensor, arguments: Arguments) -> _Plan:
    last, rows = x.dim() - 1, arguments.get("block_rows", 1)
    columns = arguments.get("block_columns", WHOLE_ROW)
    if columns == WHOLE_ROW:
        # Dequantizing reduces nothing, so a row's shards can share its scale.
        return _Plan({} if "dtype" in arguments else {last: UNCUT}, {"scales": _same(last)})
    if (scales := arguments.get("scales")) is None:
        is_padded = rows > 1 and arguments["scale_layout"] == SCALE_LAYOUTS["scaled_mm"]
        return _Plan({last - 1: rows, last: 4 * columns if is_padded else columns})
    blocks = {last - 1: rows, last: columns if scales.is_floating_point() else 4 * columns}
    if any(scales.shape[d] != ceil_div(x.shape[d], n) for d, n in blocks.items() if d >= 0):
        return _Plan(dict.fromkeys(blocks, UNCUT))  # Padding would shift the scales' shards.
    return _Plan(blocks)


def _blockwise(_x: DTensor, arguments: Arguments) -> _Plan:
    straight, crossed = _same(2), {0: 1, 1: 0}
    sides = [] if arguments["return_transpose_only"] else [(straight, crossed)]
    sides += [(crossed, straight)] if arguments["input_transpose"] else []
    which = int(arguments["output_scale_transpose"])
    results = [dims for side in sides for dims in (side[0], side[which])]
    blocks = {0: 128, 1: 128}
    if arguments["using_ue8m0_scale"]:  # A word holds four blocks along a row of codes.
        blocks |= {codes[1]: 512 for codes, _ in sides}
    return _Plan(blocks, results=dict(enumerate(results)))


def _rms_norm(x: DTensor, _arguments: Arguments) -> _Plan:
    return _Plan({x.dim() - 1: UNCUT}, {name: {} for name in ("gamma", "beta", "scale", "offset")})


def _per_channel_affine(x: DTensor, arguments: Arguments) -> _Plan:
    channels = {arguments["axis"] % x.dim(): 0}
    return _Plan(inputs={"scale": channels, "zero_point": channels})


def _symmetric(dims: Dims, _weight: DTensor, _arguments: Arguments) -> _Plan:
    return _Plan(inputs={"scale": dims}, results={1: dims})


def _per_group(weight: DTensor, arguments: Arguments) -> _Plan:
    (rows, columns), size = weight.shape, arguments["group_size"]
    lines_up = _shards(weight, 1) == 1 and rows % _shards(weight, 0) == 0
    if lines_up:
        small = {0: 0}
        return _Plan(inputs={"scale": small, "offset": small}, results={1: small, 2: small})
    return _Plan({1: size}, grid=(rows, columns // size))


_PLANS: dict[str, Callable[[DTensor, Arguments], _Plan]] = {
    "quantize": _blocks,
    "quantize_into": _blocks,
    "dequantize": _blocks,
    "fp8_quant": _blocks,
    "fp8_quant_blockwise": _blockwise,
    "rms_norm_quant": _rms_norm,
    "fake_quantize_per_channel_affine": _per_channel_affine,
    "fake_quantize_per_tensor_affine": lambda *_: _Plan(),
    "qat_symmetric_per_channel": partial(_symmetric, {0: 0}),
    "qat_symmetric_per_tensor": partial(_symmetric, {}),
    "qat_asymmetric_per_group": _per_group,
}


def _shards(tensor: DTensor, dim: int) -> int:
    sizes = zip(tensor.device_mesh.shape, tensor.placements, strict=True)
    return math.prod(size for size, placement in sizes if placement == Shard(dim))


def _cuts(main: DTensor, plan: _Plan) -> list[int | None]:
    """For each dimension of the mesh, the one of the main tensor that may stay cut along it."""

    def holds_whole_blocks(dim: int) -> bool:
        block = plan.blocks.get(dim, 1)
        return block == 1 or (
            block != UNCUT and main.shape[dim] % (block * _shards(main, dim)) == 0
        )

    return [
        placement.dim if type(placement) is Shard and holds_whole_blocks(placement.dim) else None
        for placement in main.placements
    ]


def _placements(cuts: Sequence[int | None], dims: Dims, across: Placement) -> tuple[Placement, ...]:
    """`across` is for a cut that the tensor has no dimension along."""
    return tuple(
        Replicate() if cut is None else Shard(dims[cut]) if cut in dims else across for cut in cuts
    )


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


@torch.no_grad()
def _run(operator: OpOverload, values: Sequence[Any]) -> Any:
    given = by_name(operator, values)
    mesh = next(value.device_mesh for value in values if isinstance(value, DTensor))
    tensors = {n: _distributed(n, v, mesh) for n, v in given.items() if isinstance(v, Tensor)}
    stand_ins = {n: torch.empty(t.shape, dtype=t.dtype, device="meta") for n, t in tensors.items()}
    described = ops._checked_fakes[operator](*(given | stand_ins).values())

    name, is_twin = operator._opname.removesuffix("_backward"), "g" in given
    main = tensors[main_tensor(given)]
    plan = _PLANS[name](main, given)
    cuts, own = _cuts(main, plan), _same(main.dim())
    outputs = [parameter.name for parameter in operator._schema.arguments if parameter.is_write]
    small = ("scale", "offset") if name.startswith("qat") else ()

    shards = {}
    for key, tensor in tensors.items():
        wanted = _placements(cuts, plan.inputs.get(key, own), Replicate())
        if key in outputs and tuple(tensor.placements) != wanted:
            raise ValueError(f"{key} has placements {tensor.placements}; they must be {wanted}")
        if key in small and plan.grid:
            shards[key] = _local(_reshaped(tensor, plan.grid), wanted).reshape(-1, 1)
        else:
            shards[key] = _local(tensor, wanted)
        if key in small and is_twin:
            shards[key] = shards[key].float()  # So that the processes' sums are narrowed once.
    local_results = operator(*(given | shards).values())
    if outputs:
        return None

    results, (likes, structure) = [], tree_flatten(described)
    for n, (local, like) in enumerate(zip(tree_flatten(local_results)[0], likes, strict=True)):
        if n > 0 and plan.grid:
            rows, columns = shards["weight"].shape
            local, like = local.view(rows, columns // given["group_size"]), like.view(plan.grid)
        placements = _placements(cuts, plan.results.get(n, own), Partial())
        result = _wrap(local, mesh, placements, like)
        results.append(_as_gradient(result, values[n + 1]) if is_twin else result)
    return tree_unflatten(results, structure)


for _operator in ops._checked_fakes:
    torch.library.register_torch_dispatch(
        _operator,
        DTensor,
        lambda _class, operator, _types, values, _keywords: _run(operator, values),
        lib=ops._library,
    )
