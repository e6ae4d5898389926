"""Runs the peers on one workload, and holds every contender's outputs against the specification."""

import os
import platform
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata
from typing import Any

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages for PyTorch too, as ours have.

import torch
from torch import Tensor
from torch._inductor import config as inductor_config
from torch._inductor.cpu_vec_isa import pick_vec_isa

from bench.common import ROOT
from bench.peers import peers, timing, torchao_peers
from bench.peers.formulas import Outputs
from bench.peers.peers import Peer, Skipped
from bench.results import OURS, Row

sys.path.append(str(ROOT / "tests/goldens"))
specified = import_module("workloads")
timing.keep_freed_memory()

Workload = dict[str, Any]

FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
ALL_THREADS = len(os.sched_getaffinity(0))
PEERS: dict[str, Callable[[str, Outputs], Peer | None]] = {
    "PyTorch eager": peers.eager,
    "torch.compile": peers.compiled_formula,
    "torchao": torchao_peers.kernels,
    "torchao compiled": torchao_peers.compiled_cast,
}


def versions(on_cpu: bool) -> dict[str, str]:
    found = {"Python": platform.python_version()}
    if on_cpu:  # Finding it out can take a minute.
        found["torch.compile ISA"] = str(pick_vec_isa())
    for package in ("torch", "triton", "torchao"):
        found[package] = next((d.version for d in metadata.distributions(name=package)), "none")
    return found


def _bits(tensor: Tensor) -> Tensor:
    return tensor.contiguous().flatten().view(BITS[tensor.element_size()])


def count_differing(outputs: Sequence[Tensor], expected: Sequence[Tensor]) -> int:
    """By their bits. No built-in workload works out a NaN, whose bits would be free."""
    return sum(
        int((_bits(found).cpu() != _bits(wanted)).count_nonzero())
        for found, wanted in zip(outputs, expected, strict=True)
    )


def device_of(workload: Workload) -> str:
    return "cuda" if workload["target"].startswith("cuda") else "cpu"


def inputs_of(workload: Workload) -> Outputs:
    x = specified.values(FLOATS[workload["dtype"]], workload["shape"])
    return tuple(specified.OPERATORS[workload["operator"]].inputs(x))


def use_threads(workload: Workload) -> None:
    """The compiler is told too, or PyTorch 2.11 would reuse code that has other threads in it."""
    threads = workload["threads"] or ALL_THREADS
    torch.set_num_threads(threads)
    inductor_config.cpp.threads = threads


def _run_peer(
    name: str, workload: Workload, originals: Callable[[], Outputs], expected: Outputs | None
) -> Any:
    def copies() -> Outputs:
        """A call may update an input. And a gradient that is x itself would be read only once."""
        return tuple(tensor.clone() for tensor in originals())

    try:
        inputs = copies()
        peer = PEERS[name](workload["operator"], inputs)
        if peer is None:
            return None
        facts, outputs = peer.facts, peer.function(*copies())
        if peer.comparable and expected is not None:
            facts["differing"] = count_differing(peer.comparable(outputs), expected)
        del outputs
        if "calls" in workload:
            return timing.measure_replays(peer.function, inputs, workload["calls"]) | facts
        return timing.measure(peer.function, inputs) | facts
    except Skipped as reason:
        return {"skipped": str(reason)}
    except Exception as error:  # A peer may fail in any way, which is then its result.
        return {"skipped": f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"}


def run(workload: Workload, our_bytes: list[bytearray] | None) -> Row:
    """The row's `contenders`, but for our own time. Given our outputs, it counts `values` too."""
    torch.set_num_threads(ALL_THREADS)
    inputs = inputs_of(workload)
    row: Row = {"contenders": {OURS: {}}}
    expected = None
    if our_bytes is not None:
        expected = specified.OPERATORS[workload["operator"]].outputs(*inputs)
        ours = [
            torch.frombuffer(buffer, dtype=BITS[like.element_size()])
            for buffer, like in zip(our_bytes, expected, strict=True)
        ]
        row["values"] = sum(tensor.numel() for tensor in expected)
        row["contenders"][OURS]["differing"] = count_differing(ours, expected)

    use_threads(workload)
    on_device = cache(lambda: tuple(tensor.to(device_of(workload)) for tensor in inputs))
    for name in PEERS:
        if result := _run_peer(name, workload, on_device, expected):
            row["contenders"][name] = result
    on_device.cache_clear()
    # After a peer's fault on a GPU, every call to it fails. Ours are made by another process.
    with suppress(RuntimeError):
        torch.cuda.empty_cache()
    return row
