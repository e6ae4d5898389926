"""Trains a model of QAT layers in one process, and in two under DDP and FSDP2.

Prints the three loss curves. Two processes each take half of every batch, so the curves agree.
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from halquant.nn import PerChannel, PerGroup, PerTensor, QATLinear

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


def train(model: torch.nn.Module, device: str, rank: int = 0, processes: int = 1) -> torch.Tensor:
    """Returns the loss of each step on this process's share of the batch."""
    x = torch.randn(64, 64, generator=torch.Generator().manual_seed(1))
    x = x.chunk(processes)[rank].to(device)
    # Unlike Adam, SGD would show a gradient that had been summed and not averaged.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    losses = []
    for _ in range(STEPS):
        loss = torch.nn.functional.mse_loss(model(x), x[:, :5] + 1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def worker(rank: int, device: str, folder: Path) -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if device == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
    # NCCL needs a GPU for each process. Gloo lets them share one.
    backend = "nccl" if device == "cuda" and torch.cuda.device_count() >= PROCESSES else "gloo"
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=PROCESSES)

    sharded = make_model(device)
    mesh = init_device_mesh(device, (PROCESSES,))
    for module in [*(layer for layer in sharded if isinstance(layer, QATLinear)), sharded]:
        fully_shard(module, mesh=mesh)
    models = {"DDP": DistributedDataParallel(make_model(device)), "FSDP2": sharded}

    curves = {}
    for engine, model in models.items():
        losses = train(model, device, rank, PROCESSES)
        dist.all_reduce(losses)
        curves[engine] = (losses / PROCESSES).tolist()
    if rank == 0:
        torch.save(curves, folder / "curves")
    dist.barrier()
    dist.destroy_process_group()


def compare(device: str) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(worker, (device, Path(folder)), PROCESSES)
        curves = torch.load(Path(folder) / "curves")
    return {"one process": train(make_model(device), device).tolist(), **curves}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    for name, curve in compare(parser.parse_args().device).items():
        print(f"{name:<12}", *(f"{loss:.6f}" for loss in curve))
