"""Times the forward and backward pass of one linear layer on a GPU: in bf16, and in FP8.

Run it as `python -m bench.training`, with halquant and torchao installed.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from halquant.nn import train_in_fp8

RECIPES = ("block", "row", "tensor")


def with_torchao(model: nn.Module, recipe: str) -> None:
    if recipe == "block":
        prototype = import_module("torchao.prototype.blockwise_fp8_training.linear")
        config = prototype.Float8BlockwiseLinearConfig()
        import_module("torchao.quantization").quantize_(model, config)
    else:
        float8 = import_module("torchao.float8")
        config = float8.Float8LinearConfig.from_recipe_name(f"{recipe}wise")
        float8.convert_to_float8_training(model, config=config)


def step(model: Any, x: Tensor, g: Tensor) -> None:
    torch.autograd.grad(model(x), [x, *model.parameters()], g)


def milliseconds(steps: dict[str, Callable[[], None]], rounds: int) -> dict[str, float]:
    """They take turns, so that all meet the same clocks."""
    events: dict[str, list[Any]] = {name: [] for name in steps}
    event: Any = partial(torch.cuda.Event, enable_timing=True)
    for _ in range(rounds):
        for name, run in steps.items():
            start, end = event(), event()
            run()  # The host gets ahead.
            start.record()
            run()
            end.record()
            events[name].append((start, end))
    torch.cuda.synchronize()
    return {
        name: statistics.median(a.elapsed_time(b) for a, b in one) for name, one in events.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"tokens": 16384, "inputs": 4096, "outputs": 14336, "rounds": 15}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
    options = parser.parse_args()
    on_gpu: dict[str, Any] = {"device": "cuda", "dtype": torch.bfloat16}
    x = torch.randn(options.tokens, options.inputs, requires_grad=True, **on_gpu)
    g = torch.randn(options.tokens, options.outputs, **on_gpu)

    def layer(convert: Callable[[nn.Module], object] | None = None) -> nn.Module:
        model = nn.Sequential(nn.Linear(options.inputs, options.outputs, bias=False, **on_gpu))
        if convert:
            convert(model)
        return model

    models: dict[str, Any] = {"bf16": layer()}
    for recipe in options.recipes:
        models[f"{recipe}, halquant"] = layer(partial(train_in_fp8, recipe=recipe))
        theirs = layer(partial(with_torchao, recipe=recipe))
        models[f"{recipe}, torchao compiled"] = torch.compile(theirs, dynamic=False)
    steps: dict[str, Callable[[], None]] = {}
    for name, model in models.items():
        step(model, x, g)
        steps[name] = partial(step, model, x, g)
    times = milliseconds(steps, options.rounds)
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    for name, time in times.items():
        print(f"{name:<26}{time:6.2f} ms {times['bf16'] / time:5.2f} times as fast as bf16")


if __name__ == "__main__":
    main()
