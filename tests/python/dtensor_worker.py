"""What each process of test_dtensor.py does. The results must be those of whole tensors."""

import itertools
import json
import math
import sys
import traceback
from datetime import timedelta
from functools import partial

import pytest
import torch
import torch.distributed as dist
from cases import CASES, wanting_gradients
from support import as_tuple, assert_same_bytes, map_tensors
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode

import halquant

# The first has whole blocks in every shard. The second has none, and uneven shards.
SHAPES = [(256, 1024), (5, 160)]


def spread(tensor, mesh, placements):
    """In bytes, since Gloo moves no FP8."""
    placements = [
        p if p.is_replicate() or p.dim < tensor.dim() else Replicate() for p in placements
    ]
    raw = tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor
    local = distribute_tensor(raw, mesh, placements, src_data_rank=None).to_local()
    local = local.view(tensor.dtype)
    return DTensor.from_local(local, mesh, placements, shape=tensor.shape, stride=tensor.stride())


def gather(tensor):
    if tensor.itemsize > 1:
        return tensor.full_tensor()
    layout = {"shape": tensor.shape, "stride": tensor.stride()}
    local = tensor.to_local().view(torch.uint8)
    raw = DTensor.from_local(local, tensor.device_mesh, tensor.placements, **layout)
    return raw.full_tensor().view(tensor.dtype)


def layouts(mesh):
    """Placements for the matrices, and for the smaller tensors."""
    large = itertools.product([Replicate(), Shard(0), Shard(1)], repeat=mesh.ndim)
    return itertools.product(large, [[one] * mesh.ndim for one in (Replicate(), Shard(0))])


def spread_all(arguments, mesh, large, small):
    shape = arguments[0].shape
    return map_tensors(lambda t: spread(t, mesh, large if t.shape == shape else small), arguments)


def assert_same(results, expected, are_sums):
    results = tuple(map(gather, as_tuple(results)))
    expected = as_tuple(expected)
    exact = 1 if are_sums else len(expected)
    assert_same_bytes(results[:exact], expected[:exact])
    for result, wanted in zip(results[exact:], expected[exact:], strict=True):
        torch.testing.assert_close(result, wanted, rtol=1e-4, atol=1e-3)


def values(case, mesh):
    for rows, columns in SHAPES:
        arguments = case.arguments(mesh.device_type, rows, columns, torch.float32)
        expected = case(*arguments)
        for large, small in layouts(mesh):
            results = case(*spread_all(arguments, mesh, large, small))
            assert_same(results, expected, case.name.endswith("_backward"))


def gradients(case, mesh):
    def differentiate(arguments, order):
        inputs = wanting_gradients(case, arguments)[: case.gradients]
        results = [case(*arguments)]
        for _ in range(order):
            loss = sum(result.square().mean() for result in results)
            results = torch.autograd.grad(loss, inputs, create_graph=True)
        return results

    for (rows, columns), order in [((5, 160), 1), ((8, 128), 1), ((8, 128), 2)]:
        arguments = case.arguments(mesh.device_type, rows, columns, torch.float32)
        expected = differentiate(map_tensors(torch.clone, arguments), order)
        for large, small in layouts(mesh):
            inputs = spread_all(arguments, mesh, large, small)
            for n, result in enumerate(differentiate(inputs, order)):
                assert order > 1 or result.placements == inputs[n].placements
                torch.testing.assert_close(gather(result), expected[n], rtol=1e-4, atol=1e-5)


def nothing_large_moves(case, mesh):
    side = 512 * mesh.size()  # Each shard has whole words of packed scales, either way round.
    arguments = case.arguments(mesh.device_type, side, side, torch.float32)
    for dim in [0] if case.needs_whole_rows else [0, 1]:
        placements = (Shard(dim),) * mesh.ndim
        inputs = spread_all(arguments, mesh, placements, [Replicate()] * mesh.ndim)
        with CommDebugMode() as traffic:
            results = as_tuple(case(*inputs))
        maxima = mesh.ndim if case.measures_tensor else 0
        assert case.name.endswith("_backward") or traffic.get_total_counts() == maxima
        for result in results:
            is_large = result.numel() >= side * side // 2
            assert not is_large or result.to_local().numel() * mesh.size() == result.numel()


def the_largest_of_all_shards(mesh):
    """One row leaves the other shards empty."""
    for rows, where, value in itertools.product([1, 6], [0, -1], [99.0, -math.inf, math.nan]):
        x = torch.randn(rows, 8, dtype=torch.bfloat16, device=mesh.device_type)
        x[where, 3] = value
        sharded = spread(x, mesh, [Shard(0)] * mesh.ndim)
        for function in [halquant.global_scale, partial(halquant.quantize, block="tensor")]:
            assert_same(function(sharded), function(x), False)


def out(mesh):
    x = torch.randn(128 * mesh.size(), 64, device=mesh.device_type)
    sharded = spread(x, mesh, [Shard(0)] * mesh.ndim)
    for options in [{"block": "tensor"}, {"format": "mxfp4", "scale_layout": "swizzled"}, {}]:
        codes, scales = halquant.quantize(sharded * 3 + 1, **options)
        halquant.quantize(sharded, out=(codes, scales), **options)
        assert_same((codes, scales), halquant.quantize(x, **options), False)
    with pytest.raises(ValueError, match="scales has placements"):
        halquant.quantize(
            sharded, out=(codes, scales.redistribute(placements=[Replicate()] * mesh.ndim))
        )


def residual(mesh):
    x, start = torch.randn(2, 7, 64, device=mesh.device_type)
    rows, columns, whole = ([one] * mesh.ndim for one in (Shard(0), Shard(1), Replicate()))
    gamma = spread(x[0], mesh, whole)
    expected = *halquant.quantize_rms_norm(x + start, x[0]), x + start
    for of_x, of_residual in [(rows, rows), (columns, whole)]:
        h = spread(start.clone(), mesh, of_residual)
        results = halquant.quantize_rms_norm(spread(x, mesh, of_x), gamma, h)
        assert_same((*results, h), expected, False)
    h = spread(start.clone(), mesh, columns)
    with pytest.raises(ValueError, match="residual has placements"):
        halquant.quantize_rms_norm(spread(x, mesh, columns), gamma, h)
    assert_same(h, start, False)


def counts(mesh):
    x = torch.randn(4, 6, 64, device=mesh.device_type)
    numbers = torch.tensor([4, 0, 6, 1], dtype=torch.int32, device=x.device)
    used = torch.arange(6, device=x.device) < numbers[:, None]
    expected = halquant.quantize_swiglu(x, format="int8")
    for large, small in layouts(mesh):
        sharded, given = spread_all([x, numbers], mesh, large, small)
        results = halquant.quantize_swiglu(sharded, format="int8", counts=given)
        assert results[0].placements == tuple(p if p == Shard(0) else Replicate() for p in large)
        for result, wanted in zip(results, expected, strict=True):
            assert_same_bytes(gather(result)[used], wanted[used])


def padded_scales(mesh):
    x = torch.randn(6, 256, device=mesh.device_type)
    codes, scales = halquant.fp8_quant_blockwise(x)
    arguments = [codes, scales.T, (1, 128)]
    for large, small in layouts(mesh):
        results = halquant.dequantize(*spread_all(arguments, mesh, large, small))
        assert_same(results, halquant.dequantize(*arguments), False)


def plain_tensors(mesh):
    weight = torch.randn(8, 64, device=mesh.device_type)
    sharded = spread(weight, mesh, [Shard(0)] * mesh.ndim)
    with pytest.raises(TypeError, match="scale is a plain tensor"):
        halquant.qat_symmetric_per_channel(sharded, weight.new_ones(8, 1))
    scale = weight.new_full((1, 1), 0.1, requires_grad=True)
    ours, expected = (
        torch.autograd.grad(total(halquant.qat_symmetric_per_tensor(w, scale)), scale)
        for w, total in [(sharded, lambda y: y.full_tensor().sum()), (weight, torch.sum)]
    )
    torch.testing.assert_close(ours, expected)


def compiled(mesh):
    case = next(case for case in CASES if case.name == "qat_asymmetric_per_group")
    arguments = case.arguments(mesh.device_type, 8, 128, torch.float32)
    inputs = spread_all(arguments, mesh, [Shard(1)] * mesh.ndim, [Replicate()] * mesh.ndim)
    wanting_gradients(case, inputs)
    function = torch.compile(lambda *inputs: case(*inputs), fullgraph=True, backend="aot_eager")
    ours, expected = (torch.autograd.grad(f(*inputs).sum(), inputs) for f in (function, case))
    assert_same(ours, tuple(map(gather, expected)), False)

    def to_nvfp4(x):
        return halquant.quantize(x, "nvfp4", global_scale=halquant.global_scale(x))

    function = torch.compile(to_nvfp4, fullgraph=True, backend="aot_eager")
    assert_same(function(inputs[0].detach()), to_nvfp4(arguments[0]), False)


def checks():
    for n, case in enumerate(CASES):
        can_stay_cut = [] if case.needs_whole_columns else [nothing_large_moves]
        for check in [values, *can_stay_cut] + [gradients] * bool(case.gradients):
            yield f"{check.__name__}-{case.name}-{n}", lambda mesh, f=check, c=case: f(c, mesh)
    others = out, residual, counts, padded_scales, plain_tensors, compiled
    for check in (the_largest_of_all_shards, *others):
        yield check.__name__, check


def work(rank, store, device, shape):
    torch.set_num_threads(1)
    size, patience = math.prod(shape), timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", patience, size, rank)
    mesh = init_device_mesh(device, shape)
    failures = {}
    for name, check in checks():
        torch.manual_seed(0)
        try:
            check(mesh)
            failures[name] = ""
        except (Exception, pytest.fail.Exception):
            failures[name] = traceback.format_exc()
    if rank == 0:
        print(json.dumps(failures), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    store, device, *sizes = sys.argv[1:]
    shape = tuple(map(int, sizes))
    torch.multiprocessing.start_processes(
        work, (store, device, shape), math.prod(shape), start_method="fork"
    )
