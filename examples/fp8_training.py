"""Trains a small language model in bf16 and with each FP8 recipe, and plots the losses.

The model reads the bytes of Python's own manual. Needs `matplotlib`, and a Hopper GPU to be quick.
"""

import argparse
import statistics
from importlib import import_module
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention, silu

from halquant.nn import train_in_fp8

RECIPES = ("block", "row", "tensor")
HEAD = 64


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(width) for _ in range(2))
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.gate_up = nn.Linear(width, 6 * width, bias=False)
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, -1, HEAD)).permute(2, 0, 3, 1, 4)
        heads = scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(heads.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.norms[1](x)).chunk(2, -1)
        return torch.add(x, self.down(silu(gate) * up))


class Model(nn.Module):
    def __init__(self, width: int, layers: int, length: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, width)
        self.positions = nn.Parameter(torch.randn(length, width))
        self.layers = nn.Sequential(*(Layer(width) for _ in range(layers)))
        self.head = nn.Sequential(nn.RMSNorm(width), nn.Linear(width, 256))

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.layers(self.embedding(tokens) + self.positions))
        return logits


def train(options: argparse.Namespace, recipe: str | None) -> list[float]:
    """Every run starts from the same weights, and sees the same batches."""
    torch.manual_seed(0)
    text = torch.tensor(list("\n".join(topics.values()).encode()), device=options.device)
    passages = text.unfold(0, options.length + 1, 1)
    model = Model(options.width, options.layers, options.length).to(options.device)
    if recipe:
        train_in_fp8(model.layers, recipe)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 1e-3, options.steps, pct_start=0.2, cycle_momentum=False
    )
    losses = []
    for starts in torch.randint(len(passages), (options.steps, options.batch)):
        tokens = passages[starts]
        with torch.autocast(options.device, torch.bfloat16):
            loss = cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.item())
    return losses


def compare(options: argparse.Namespace) -> dict[str, list[float]]:
    return {recipe or "bf16": train(options, recipe) for recipe in (None, *RECIPES)}


def plot(curves: dict[str, list[float]], path: Path) -> None:
    figure = import_module("matplotlib.figure").Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    for name, losses in curves.items():
        means = [statistics.fmean(losses[step : step + 10]) for step in range(0, len(losses), 10)]
        axes.plot(range(0, len(losses), 10), means, label=name, linewidth=1.2)
    axes.set(xlabel="step", ylabel="loss, over ten steps")
    axes.legend()
    figure.savefig(path)


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--plot", type=Path, default=Path("losses.png"))
    for name, default in {
        "steps": 400,
        "batch": 32,
        "length": 256,
        "width": 512,
        "layers": 4,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    return parser.parse_args(arguments)


def main() -> None:
    options = parse()
    curves = compare(options)
    for name, losses in curves.items():
        print(f"{name:<7} loss over the last 20 steps: {statistics.fmean(losses[-20:]):.3f}")
    plot(curves, options.plot)


if __name__ == "__main__":
    main()
