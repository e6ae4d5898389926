"""Fine-tunes a small language model with 4-bit weights, with halquant and in plain PyTorch.

Prints both loss curves, the time of a step and the peak memory. Needs `transformers`.
"""

import argparse
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import plain_pytorch
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from halquant.nn import PerGroup, QATLinear, swap_linears

SCHEME = PerGroup(bits=4, group_size=64)


@dataclass
class Run:
    losses: list[float]
    held_out_before: float
    held_out_after: float
    seconds_a_step: float
    peak_bytes: int


class PlainQATLinear(QATLinear):
    """The same parameters and starting values, but no halquant kernel."""

    def quantized_weight(self, name: str = "weight") -> Tensor:
        scale, offset = self.quantizer.levels()
        assert offset is not None
        return plain_pytorch.qat_asymmetric_per_group(
            self.float_weight(), scale, offset, SCHEME.group_size, SCHEME.bits, eps=0
        )


def load_model(name: str, device: str, plain: bool) -> torch.nn.Module:
    loaded: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model: torch.nn.Module = loaded.to(device)
    swapped = swap_linears(model, SCHEME, include=lambda name, _: name != "lm_head")
    if plain:
        for path in swapped:
            layer: Any = model.get_submodule(path)
            model.set_submodule(path, PlainQATLinear.from_linear(layer, SCHEME))
    return model.train()


def load_batches(options: argparse.Namespace, count: int) -> Tensor:
    """Passages of the text that do not overlap, in a fixed random order."""
    text = options.text.read_text() if options.text else "\n".join(topics.values())
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    available, wanted = len(tokens) // options.length, count * options.batch
    if available < wanted:
        raise ValueError(f"the text has {available} passages; this run needs {wanted}")
    passages = tokens[: available * options.length].view(available, options.length)
    order = torch.randperm(available, generator=torch.Generator().manual_seed(0))
    return passages[order[:wanted]].view(count, options.batch, -1).to(options.device)


def train(options: argparse.Namespace, plain: bool) -> Run:
    torch.manual_seed(0)
    on_gpu = options.device == "cuda"
    held_out, *batches = load_batches(options, options.steps + 1)
    model = load_model(options.model, options.device, plain)
    optimizer = torch.optim.Adam(model.parameters(), lr=options.learning_rate, fused=True)

    def loss_of(tokens: Tensor) -> Tensor:
        with torch.autocast(options.device, torch.bfloat16, enabled=on_gpu):
            loss: Tensor = model(tokens, labels=tokens, use_cache=False).loss
        return loss

    def evaluate() -> float:
        with torch.no_grad():
            return loss_of(held_out).item()

    before = evaluate()
    losses, seconds = [], []
    for tokens in batches:
        start = time.perf_counter()
        loss = loss_of(tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # This waits for the GPU.
        seconds.append(time.perf_counter() - start)

    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak = torch.cuda.max_memory_allocated() if on_gpu else resident
    return Run(losses, before, evaluate(), statistics.median(seconds), peak)


def compare(options: argparse.Namespace) -> tuple[Run, Run]:
    """Each in a new process, so that neither inherits the other's memory."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        ours, plain = pool.map(train, [options, options], [False, True])
    return ours, plain


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    parser.add_argument("--text", type=Path, help="by default, Python's built-in help topics")
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default_device)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=256, help="tokens in a passage")
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    return parser.parse_args(arguments)


def report(ours: Run, plain: Run) -> None:
    def row(label: str, left: float, right: float) -> None:
        print(f"{label:<24}{left:>10.4f}{right:>16.4f}")

    print(f"{'':<24}{'halquant':>10}{'plain PyTorch':>16}")
    for step, losses in enumerate(zip(ours.losses, plain.losses, strict=True)):
        row(f"loss at step {step}", *losses)
    row("held-out loss, before", ours.held_out_before, plain.held_out_before)
    row("held-out loss, after", ours.held_out_after, plain.held_out_after)
    row("median step, s", ours.seconds_a_step, plain.seconds_a_step)
    row("peak memory, GiB", ours.peak_bytes / 2**30, plain.peak_bytes / 2**30)


if __name__ == "__main__":
    report(*compare(parse()))
