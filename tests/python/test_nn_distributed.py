"""Swapped models in two processes compute and learn what they do in one."""

import copy
import os
import traceback
from collections import OrderedDict
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from nn_support import SCHEMES, Experts, as_if_trained, learned, same
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from halquant.nn import (
    PerGroup,
    reset_quantizers,
    swap_layer,
    swap_linears,
    train_in_fp8,
    unswap_linears,
)

SCHEME = PerGroup(group_size=16)
FULL = StateDictOptions(full_state_dict=True)
CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def model_of(scheme=SCHEME, dtype=torch.float32):
    """Its last layer has an odd number of rows, so the shards differ."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 64), Experts(True), nn.Linear(32, 5)).to(dtype)
    if scheme is not None:
        swap_linears(model, scheme)
    return as_if_trained(model)


def shard(model, mesh, **options):
    fully_shard(model[0], mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


def assert_same_gradients(model, alone, tolerance=1e-5):
    for (name, ours), expected in zip(model.named_parameters(), alone.parameters(), strict=True):
        error = whole(ours.grad).float() - expected.grad.float()
        assert error.norm() <= tolerance * expected.grad.float().norm(), name


def assert_data_parallel(model, alone, dtype=torch.float32):
    """Each process takes half of the batch."""
    device = next(alone.parameters()).device
    x = torch.randn(2, 8, 32, generator=torch.Generator().manual_seed(1)).to(device, dtype)
    ours = model(x[dist.get_rank()])
    same(ours, alone(x[dist.get_rank()]))
    ours.float().square().mean().backward()
    alone(x).float().square().mean().backward()
    assert_same_gradients(model, alone, 1e-5 if dtype == torch.float32 else 0.03)


@check
def ddp(mesh):
    model = DistributedDataParallel(model_of())
    assert_data_parallel(model, model_of())
    (model(torch.ones(32)) + model(torch.ones(32))).sum().backward()  # Each broadcasts buffers.
    with pytest.raises(ValueError, match="swap its layers first"):
        swap_linears(DistributedDataParallel(model_of(None)), SCHEME)


@check
def fsdp(mesh):
    for scheme in SCHEMES:
        model, alone = shard(model_of(scheme), mesh), model_of(scheme)
        same(model[2].weight.full_tensor(), alone[2].weight)
        same(model[1].up.full_tensor(), alone[1].up)
        same(model[2].scale, alone[2].scale)
        assert_data_parallel(model, alone)
    with pytest.raises(ValueError, match="swap its layers first"):
        swap_linears(shard(model_of(None), mesh), SCHEME)
    model = shard(model_of(None), mesh)
    swap_layer(model[2], SCHEME)  # From here, its parent's wrapper cannot be seen.
    with pytest.raises(RuntimeError, match="swapped after fully_shard"):
        model(torch.ones(32))


@check
def fsdp_of_a_16_bit_model(mesh):
    model = shard(model_of(dtype=torch.bfloat16), mesh)
    alone = model_of(dtype=torch.bfloat16)
    same(model[2].weight.full_tensor(), alone[2].weight)
    assert_data_parallel(model, alone, torch.bfloat16)
    assert {(p.dtype, p.grad.dtype) for p in learned(model)} == {(torch.float32,) * 2}


@check
def fsdp_with_mixed_precision(mesh):
    for dtype in (torch.bfloat16, torch.float16):
        model, alone = model_of(), model_of()
        reset_quantizers(model), reset_quantizers(alone)
        shard(model, mesh, mp_policy=MixedPrecisionPolicy(dtype, torch.float32))
        before = model[0].scale.clone()
        assert_data_parallel(model, alone.to(dtype), dtype)
        torch.optim.AdamW(model.parameters(), 2e-5).step()
        moves = (model[0].scale / before - 1).abs()
        assert moves.median().item() == pytest.approx(2e-5, rel=0.02)


@check
def fsdp_from_the_meta_device(mesh):
    def late(dtype):
        with torch.device("meta"):
            model = model_of(dtype=dtype)
        return shard(model, mesh)

    for dtype in (torch.float32, torch.bfloat16):
        model, alone = late(dtype).to_empty(device="cpu"), model_of(dtype=dtype)
        floats = {
            name: distribute_tensor(value, mesh, [Shard(0)])
            for name, value in model_of(None, dtype).state_dict().items()
        }
        model.load_state_dict(floats, strict=False)
        for one in (model, alone):
            nn.init.constant_(one[2].weight, 0.25)
            reset_quantizers(one)
        assert_data_parallel(model, alone, dtype)

        model, alone = late(dtype), model_of(dtype=dtype)
        set_model_state_dict(model, alone.state_dict(), options=FULL)
        same(get_model_state_dict(model, options=FULL), alone.state_dict())
        assert_data_parallel(model, alone, dtype)


@check
def fsdp_loads_an_old_state_dict(mesh):
    cases = torch.load(Path(__file__).with_name("nn_0_1") / "state_dicts.pt")
    _, _, state, rounded = next(case for case in cases if case[1] == {"group_size": 16})
    shards = {name: distribute_tensor(value, mesh, [Shard(0)]) for name, value in state.items()}
    for load in (
        lambda model: model.load_state_dict(shards),
        lambda model: set_model_state_dict(model, dict(state), options=FULL),
    ):
        model = nn.Sequential(nn.Linear(32, 6))
        swap_linears(model, SCHEME)
        load(shard(model, mesh))
        same(model[0].weight.full_tensor(), rounded)


@check
def fsdp_is_unswapped(mesh):
    for dtype in (torch.float32, torch.bfloat16):
        model, alone = shard(model_of(dtype=dtype), mesh), model_of(dtype=dtype)
        x = torch.randn(3, 32, dtype=dtype)
        with torch.no_grad():
            expected = model(x)
            unswap_linears(model), unswap_linears(alone)
            same(get_model_state_dict(model, options=FULL), alone.state_dict())
            same(model(x), expected)


@check
def tensor_parallel(mesh):
    plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
    for scheme in SCHEMES:  # A process has 48 features: three groups of 16, or 1.5 of 32.
        for swaps_first in (True, False):
            torch.manual_seed(0)
            alone = nn.Sequential(nn.Linear(32, 96), nn.Linear(96, 7))
            model, x = copy.deepcopy(alone), torch.randn(4, 32)
            swap_linears(alone, scheme)
            if swaps_first:
                swap_linears(model, scheme)
            parallelize_module(model, mesh, plan)
            if not swaps_first:
                swap_linears(model, scheme)
            for name, parameter in model.named_parameters():
                assert isinstance(parameter, DTensor)
                same(parameter.full_tensor(), alone.get_parameter(name))
            same(model[1].weight.full_tensor(), alone[1].weight)
            for one in (model, alone):
                one(x).square().sum().backward()
            assert_same_gradients(model, alone)
            reset_quantizers(model)
            torch.testing.assert_close(model(x), alone(x))
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), alone(x))


@check
def experts_sharded_along_any_dimension(mesh):
    for scheme in SCHEMES:
        for is_transposed, dim in [(False, 0), (False, 1), (False, 2), (True, 1), (True, 2)]:
            torch.manual_seed(0)
            alone = Experts(is_transposed)
            model, g = copy.deepcopy(alone), torch.randn_like(alone.up)
            model.up = nn.Parameter(distribute_tensor(alone.up.detach(), mesh, [Shard(dim)]))
            for one in (model, alone):
                swap_layer(one, scheme)
                whole(one.up).backward(g)
            assert model.up.placements == (Shard(dim),)
            same(model.up.full_tensor(), alone.up)
            assert_same_gradients(model, alone)

            expected = model.up.to_local()  # transformers lends a layer its bare shard.
            model._parameters["up"] = model.float_weight("up").to_local()
            same(model.up, expected)


@check
def export_from_shards(mesh):
    from test_nn_export import SYMMETRIC, loaded, logits, tiny, trained

    from halquant.nn import export

    for scheme in ("nvfp4", SYMMETRIC):
        folder = Path(os.environ["OUTCOMES"]) / f"export of {scheme}"
        model = tiny(dtype=torch.float32, tie_word_embeddings=True)
        swap_linears(model, scheme)
        policy = MixedPrecisionPolicy(torch.bfloat16)
        for module in [model.model.layers[0].self_attn.k_proj, *model.model.layers, model]:
            fully_shard(module, mesh=mesh, mp_policy=policy)
        expected = logits(trained(model))
        export(model, folder)
        same(logits(loaded(folder)), expected)
        assert not torch.equal(logits(trained(model.train())), expected)  # It can go on.
        with pytest.raises(FileExistsError):
            export(model, folder)


@check
def named_schemes_under_tensor_parallelism(mesh):
    torch.manual_seed(0)
    names = {"gate_proj": (64, 96), "up_proj": (96, 96), "down_proj": (96, 64)}
    alone = nn.Sequential(OrderedDict({k: nn.Linear(*sides) for k, sides in names.items()}))
    swap_linears(alone, "nvfp4")
    model, x = copy.deepcopy(alone), torch.randn(3, 64)
    parallelize_module(model, mesh, {"up_proj": ColwiseParallel(), "down_proj": RowwiseParallel()})
    torch.testing.assert_close(model(x), alone(x))
    for one in (model, alone):
        one(x).square().sum().backward()
    assert_same_gradients(model, alone)


@check
def fp8_products(mesh):
    """Each process has the same batch, so that the scales are those of one."""
    for recipe in ("block", "row", "tensor"):
        torch.manual_seed(0)
        alone = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 128))
        train_in_fp8(alone, recipe)
        replicated = DistributedDataParallel(copy.deepcopy(alone))
        sharded = shard(copy.deepcopy(alone), mesh)
        x, saved = torch.randn(5, 128), {}
        for model in (alone, replicated, sharded):
            dtypes = saved.setdefault(model, [])
            with saved_tensors_hooks(lambda t, to=dtypes: to.append(t.dtype) or t, lambda t: t):
                y = model(x.clone().requires_grad_())
            y.square().sum().backward()
            assert_same_gradients(model, alone, 0)
        # The codes of a whole weight must not outlive its gathered copy.
        assert [dtypes.count(torch.float8_e4m3fn) for dtypes in saved.values()] == [4, 4, 2]


def worker(rank, folder):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    os.environ["OUTCOMES"] = str(folder)
    torch.set_num_threads(1)
    store = f"file://{folder}/store"
    dist.init_process_group("gloo", store, timedelta(seconds=60), world_size=2, rank=rank)
    mesh = init_device_mesh("cpu", (2,))
    for function in CHECKS:
        try:
            function(mesh)
            outcome = "passed"
        except (Exception, pytest.fail.Exception):
            outcome = traceback.format_exc()
        (folder / f"{function.__name__}.{rank}").write_text(outcome)
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """One pair of processes runs every check, since starting them takes longest."""
    folder = tmp_path_factory.mktemp("outcomes")
    torch.multiprocessing.spawn(worker, (folder,), 2)
    return folder


@pytest.mark.parametrize("name", [function.__name__ for function in CHECKS])
def test_in_two_processes(name, outcomes):
    for rank in range(2):
        outcome = (outcomes / f"{name}.{rank}").read_text()
        if outcome != "passed":
            pytest.fail(outcome, pytrace=False)
