"""Times a PyTorch function in the two ways that the harness times ours."""

import ctypes
import resource
import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from bench.peers.formulas import Formula, Outputs

UNCACHED_BYTES = 1 << 30
CLEARED_BYTES = 256 << 20
MOST_SETS = 64
LONG_ROUND_SECONDS = 0.05

Step = Callable[[], object]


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


def _on_cpu(step: Step, before: Step) -> tuple[float, int]:
    before()
    faults, start = _page_faults(), time.perf_counter()
    step()
    return time.perf_counter() - start, _page_faults() - faults


def _replayed(step: Step, before: Step, replays: int) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    rounds = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(replays + 1)]
    for start, end in rounds:
        before()  # The host gets ahead meanwhile, so the graph's launch is not timed.
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(float(start.elapsed_time(end)) for start, end in rounds[1:]) / 1e3


def _per_call(step: Step, calls: int, before: Step, rounds: int, on_gpu: bool) -> dict[str, Any]:
    """The median seconds, and on a CPU the page faults in that round."""
    step()
    if on_gpu:
        return {"seconds": _replayed(step, before, rounds) / calls}
    seconds, faults = sorted(_on_cpu(step, before) for _ in range(rounds))[rounds // 2]
    return {"seconds": seconds / calls, "page_faults": faults // calls}


def measure(function: Formula, inputs: Outputs) -> dict[str, Any]:
    """Warm, but with no input in a cache."""
    device = inputs[0].device
    start = time.perf_counter()
    moved_bytes = sum(tensor.nbytes for tensor in (*inputs, *function(*inputs)))
    calls_per_round = LONG_ROUND_SECONDS / (time.perf_counter() - start)
    count = max(int(min(UNCACHED_BYTES / moved_bytes, calls_per_round, MOST_SETS)), 1)
    sets = [tuple(tensor.clone() for tensor in inputs) for _ in range(count)]

    def step() -> list[Outputs]:
        return [function(*one) for one in sets]  # Kept, so that each has outputs of its own.

    on_gpu = device.type == "cuda"
    rounds = 9 if on_gpu else 3 if calls_per_round < 0.25 else 7
    return _per_call(step, count, partial(_flush, device), rounds, on_gpu)


def measure_replays(function: Formula, inputs: Outputs, calls: int) -> dict[str, Any]:
    """As Runner::measure_replays(): the cache is cleared, and the calls share their tensors."""
    cleared = torch.empty(CLEARED_BYTES // 4, dtype=torch.int32, device=inputs[0].device)

    def step() -> None:
        for _ in range(calls):
            function(*inputs)

    return _per_call(step, calls, cleared.zero_, 101 if cleared.is_cuda else 5, cleared.is_cuda)
