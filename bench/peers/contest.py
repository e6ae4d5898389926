"""Runs the peers on one workload, and holds every contender's outputs against the specification."""

import os
import platform
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module, metadata
from typing import Any

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages for PyTorch too, as ours have.

import torch
from torch import Tensor
from torch._inductor.cpu_vec_isa import pick_vec_isa

from bench.common import ROOT
from bench.peers import peers, timing, torchao_peers
from bench.peers.formulas import Outputs
from bench.peers.peers import Peer, Skipped
from bench.results import OURS

sys.path.append(str(ROOT / "tests/goldens"))
specified = import_module("workloads")
timing.keep_freed_memory()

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
    """By their bits. No built-in workload gives a NaN, whose bits would be free."""
    return sum(
        int((_bits(found).cpu() != _bits(wanted)).count_nonzero())
        for found, wanted in zip(outputs, expected, strict=True)
    )


def _run_peer(name: str, workload: dict[str, Any], inputs: Outputs, expected: Outputs) -> Any:
    device = "cuda" if workload["target"].startswith("cuda") else "cpu"
    try:
        # Copies, since a gradient that is the very same tensor as x would be read only once.
        inputs = tuple(tensor.to(device, copy=True) for tensor in inputs)
        peer = PEERS[name](workload["operator"], inputs)
        if peer is None:
            return None
        facts, outputs = peer.facts, peer.function(*inputs)
        if peer.comparable:
            facts["differing"] = count_differing(peer.comparable(outputs), expected)
        del outputs
        return timing.measure(peer.function, inputs) | facts
    except Skipped as reason:
        return {"skipped": str(reason)}
    except Exception as error:  # A peer may fail in any way, which is then its result.
        return {"skipped": f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"}


def run(workload: dict[str, Any], our_bytes: list[bytearray]) -> tuple[int, dict[str, Any]]:
    """The number of output values, and what is known of each contender but our own time."""
    torch.set_num_threads(ALL_THREADS)
    operator = specified.OPERATORS[workload["operator"]]
    inputs = operator.inputs(specified.values(FLOATS[workload["dtype"]], workload["shape"]))
    expected = operator.outputs(*inputs)
    ours = [
        torch.frombuffer(buffer, dtype=BITS[like.element_size()])
        for buffer, like in zip(our_bytes, expected, strict=True)
    ]
    contenders = {OURS: {"differing": count_differing(ours, expected)}}

    torch.set_num_threads(workload["threads"] or ALL_THREADS)
    for name in PEERS:
        if result := _run_peer(name, workload, inputs, expected):
            contenders[name] = result
    # After a peer's fault on a GPU, every call to it fails. Ours are made by another process.
    with suppress(RuntimeError):
        torch.cuda.empty_cache()
    return sum(tensor.numel() for tensor in expected), contenders
