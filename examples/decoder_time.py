"""Prints, as Markdown, the time of a step of `decoder.py` with Llama 3 8B's sizes.

Each recipe has its layer compiled by Inductor, and its whole step, from tokens to the next tokens,
in one CUDA graph. The weights are random. It needs a Hopper GPU with 40 GB.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from decoder import Cache, Decoder, PlainFP8, Sizes, with_random_weights
from torch import Tensor

ROUNDS = 7


class Workload(NamedTuple):
    batch: int
    context: int
    is_prefill: bool = False

    def __str__(self) -> str:
        if self.is_prefill:
            return f"prefill of {self.context:,} tokens"
        return f"decode, batch of {self.batch}, context of {self.context:,}"


WORKLOADS = [Workload(1, 1024), Workload(64, 1024), Workload(1, 8192, is_prefill=True)]


def next_tokens(
    decoder: Decoder, tokens: Tensor, caches: list[Cache], position: Tensor | None = None
) -> Tensor:
    if position is None:
        states = decoder.prefill(tokens, caches)
    else:
        states = decoder.decode(tokens, caches, position)
    return decoder.logits(states[:, -1]).argmax(-1, keepdim=True)


def captured(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """A replay reads the tensors that `step` read, and returns the same tensor each time."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()  # What a first step compiles and sets up cannot be captured.
    with torch.cuda.graph(graph, stream=stream):
        result = step()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def milliseconds(decoders: Sequence[Decoder], workload: Workload) -> list[float]:
    """Medians. The decoders take turns, so that the GPU's temperature costs them alike."""
    first, (batch, context, is_prefill) = decoders[0], workload
    device = first.head.device
    caches = first.new_caches(batch, context)
    for keys, values in caches:  # Zeros would draw less power than real values.
        keys.normal_()
        values.normal_()
    shape = batch, context if is_prefill else 1
    tokens = torch.randint(first.sizes.vocabulary, shape, device=device)
    position = None if is_prefill else torch.tensor([context - 1], device=device)

    torch.compiler.reset()  # It compiles one function only eight times.
    steps: list[Callable[[], Tensor]]
    steps = [partial(next_tokens, decoder, tokens, caches, position) for decoder in decoders]
    if device.type == "cuda":
        steps = [captured(step) for step in steps]

    repeats, synchronize = 2 if is_prefill else 20, torch.get_device_module(device).synchronize
    times: list[list[float]] = [[] for _ in steps]
    for _ in range(ROUNDS):
        for step, kept in zip(steps, times, strict=True):
            step()
            synchronize()
            start = time.perf_counter()
            for _ in range(repeats):
                step()
            synchronize()
            kept.append((time.perf_counter() - start) / repeats * 1e3)
    return [statistics.median(kept) for kept in times]


def three_decoders(bf16: Decoder) -> list[Decoder]:
    fused = bf16.in_fp8()
    return [bf16, replace(fused, recipe=PlainFP8()), fused]


@torch.no_grad()
def report(bf16: Decoder, workloads: Sequence[Workload]) -> None:
    decoders = three_decoders(bf16)
    print("| ms a step |", " | ".join(decoder.recipe.name for decoder in decoders), "|")
    print("|---|---|---|---|")
    for workload in workloads:
        cells = " | ".join(f"{median:.2f}" for median in milliseconds(decoders, workload))
        print(f"| {workload} | {cells} |", flush=True)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    if not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] != 9:
        raise SystemExit("This example needs a Hopper GPU.")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    report(with_random_weights(Sizes(), "cuda").compiled(), WORKLOADS)
