"""Trains a model of QAT layers in one process, and in two under DDP and FSDP2.

Prints the loss curves. The one process adds up the gradients of the same two halves of the
batch: sums in another order would now and then tip a weight over to its next level.
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

from halquant.nn import PerChannel, PerGroup, PerTensor, QATLinear, reset_quantizers

PROCESSES = 2
STEPS = 10


def make_model(device: str) -> torch.nn.Sequential:
    torch.manual_seed(0)
    return torch.nn.Sequential(
        QATLinear(64, 96, scheme=PerGroup(bits=4, group_size=32)),
        torch.nn.GELU(),
        QATLinear(96, 33, scheme=PerChannel(bits=4)),
        torch.nn.GELU(),
        QATLinear(33, 5, scheme=PerTensor(bits=6)),
    ).to(device)


def shard(model: torch.nn.Sequential, mesh: DeviceMesh) -> torch.nn.Sequential:
    for module in [*(layer for layer in model if isinstance(layer, QATLinear)), model]:
        fully_shard(module, mesh=mesh)
    return model


def shard_and_then_load(mesh: DeviceMesh) -> torch.nn.Module:
    """As for a model that is too large for one device, from a checkpoint of float weights."""
    model = shard(make_model("meta"), mesh).to_empty(device=mesh.device_type)
    checkpoint = {
        name: distribute_tensor(value, mesh, [Shard(0)], src_data_rank=None)
        for name, value in make_model(mesh.device_type).state_dict().items()
        if name.endswith(("weight", "bias"))
    }
    model.load_state_dict(checkpoint, strict=False)
    reset_quantizers(model)
    return model


def train(model: torch.nn.Module, device: str, shares: range) -> torch.Tensor:
    """Returns the mean loss of each step over the given shares of the batch."""
    batch = torch.randn(PROCESSES, 32, 64, generator=torch.Generator().manual_seed(1)).to(device)
    # Unlike Adam, SGD would show a gradient that had been summed and not averaged.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    losses = torch.zeros(STEPS, device=device)
    for step in range(STEPS):
        optimizer.zero_grad()
        for x in batch[shares]:
            loss = (model(x) - x[:, :5] - 1).square().mean() / len(shares)
            loss.backward()
            losses[step] += loss.detach()
        optimizer.step()
    return losses


def worker(rank: int, device: str, folder: Path) -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if device == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
    # NCCL needs a GPU for each process. Gloo lets them share one.
    backend = "nccl" if device == "cuda" and torch.cuda.device_count() >= PROCESSES else "gloo"
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=PROCESSES)

    assert dist.group.WORLD is not None
    mesh = DeviceMesh.from_group(dist.group.WORLD, device)
    models: dict[str, torch.nn.Module] = {
        "DDP": DistributedDataParallel(make_model(device)),
        "FSDP2": shard(make_model(device), mesh),
    }
    if device == "cpu" or backend == "nccl":  # Gloo crashes if it gathers a DTensor on a GPU.
        models["FSDP2, loaded late"] = shard_and_then_load(mesh)

    curves = {}
    for engine, model in models.items():
        losses = train(model, device, range(rank, rank + 1))
        dist.all_reduce(losses)
        curves[engine] = (losses / PROCESSES).tolist()
    if rank == 0:
        torch.save(curves, folder / "curves")
    dist.barrier()
    dist.destroy_process_group()


def compare(device: str) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        spawn(worker, (device, Path(folder)), PROCESSES)
        curves = torch.load(Path(folder) / "curves")
    return {"one process": train(make_model(device), device, range(PROCESSES)).tolist(), **curves}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    for name, curve in compare(parser.parse_args().device).items():
        print(f"{name:<20}", *(f"{loss:.6f}" for loss in curve))
