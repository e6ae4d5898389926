"""Times a PyTorch function as the harness times ours: warm, but with no input in a cache."""

import ctypes
import resource
import statistics
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from bench.peers.formulas import Formula, Outputs

UNCACHED_BYTES = 1 << 30
MOST_SETS = 64
LONG_ROUND_SECONDS = 0.05


def keep_freed_memory() -> None:
    """Makes malloc() reuse large blocks, so that a fresh output costs a peer no page faults."""
    trim_threshold, most_mappings = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(most_mappings, 0)
    mallopt(trim_threshold, -1)


@cache
def _flush_buffers(device: torch.device) -> tuple[Tensor, Tensor]:
    source = torch.ones(UNCACHED_BYTES // 4, dtype=torch.uint8, device=device)
    return source, source.clone()


def _flush(device: torch.device) -> None:
    source, target = _flush_buffers(device)
    target.copy_(source)


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _on_cpu(step: Callable[[], object]) -> tuple[float, int]:
    _flush(torch.device("cpu"))
    faults, start = _page_faults(), time.perf_counter()
    step()
    return time.perf_counter() - start, _page_faults() - faults


def _replayed(step: Callable[[], object], device: torch.device) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    rounds = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(10)]
    for start, end in rounds:
        _flush(device)  # The host gets ahead meanwhile, so the graph's launch is not timed.
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(float(start.elapsed_time(end)) for start, end in rounds[1:]) / 1e3


def measure(function: Formula, inputs: Outputs) -> dict[str, Any]:
    """The median seconds of a call, and on a CPU the page faults in that round."""
    device = inputs[0].device
    start = time.perf_counter()
    moved_bytes = sum(tensor.nbytes for tensor in (*inputs, *function(*inputs)))
    calls_per_round = LONG_ROUND_SECONDS / (time.perf_counter() - start)
    count = max(int(min(UNCACHED_BYTES / moved_bytes, calls_per_round, MOST_SETS)), 1)
    sets = [tuple(tensor.clone() for tensor in inputs) for _ in range(count)]

    def step() -> list[Outputs]:
        return [function(*one) for one in sets]  # Kept, so that each has outputs of its own.

    step()
    if device.type == "cuda":
        return {"seconds": _replayed(step, device) / count}
    rounds = sorted(_on_cpu(step) for _ in range(3 if calls_per_round < 0.25 else 7))
    seconds, faults = rounds[len(rounds) // 2]
    return {"seconds": seconds / count, "page_faults": faults // count}
