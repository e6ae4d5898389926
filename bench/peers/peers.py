"""The other ways to compute an operator. Each gives a function of the inputs, or says why not."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._inductor.utils import run_and_get_code

from bench.peers.formulas import FORMULAS, Formula, Outputs


class Skipped(Exception):
    """Its message is the reason."""


@dataclass
class Peer:
    function: Formula
    facts: dict[str, Any] = field(default_factory=dict)
    # Brings the outputs to our layout, outside the timing. None if it computes something else.
    comparable: Callable[[Outputs], Outputs] | None = lambda outputs: outputs


def _formula(operator: str) -> Formula:
    if "_counts_" in operator:
        raise Skipped("PyTorch cannot leave out rows by counts on the device")
    if operator not in FORMULAS:
        raise Skipped("PyTorch has no HiFloat8")
    return FORMULAS[operator]


def _built_in_affine(operator: str, x: Tensor) -> Formula | None:
    """PyTorch's own operators. On CUDA the one by channel waits for the GPU, so no graph has it."""
    if operator == "affine_per_tensor":
        return lambda x: (torch.fake_quantize_per_tensor_affine(x, 0.01, 100, 0, 255),)
    if not operator.startswith("affine") or operator.endswith("backward") or x.is_cuda:
        return None

    def by_channel(x: Tensor, scale: Tensor, zero: Tensor) -> Outputs:
        runs = x.view(1 if operator == "affine_first_axis" else len(x), len(scale), -1)
        return (torch.fake_quantize_per_channel_affine(runs, scale, zero, 1, -128, 127),)

    return by_channel


def eager(operator: str, inputs: Outputs) -> Peer:
    return Peer(_built_in_affine(operator, inputs[0]) or _formula(operator))


def compiled(formula: Formula, inputs: Outputs) -> Peer:
    function = torch.compile(formula, fullgraph=True, dynamic=False)
    # This also forgets earlier shapes, too many of which would make the compiler give up.
    _, sources = run_and_get_code(function, *inputs)
    if inputs[0].is_cuda:
        return Peer(function)
    return Peer(function, {"vectorized": any("at::vec::" in source for source in sources)})


def compiled_formula(operator: str, inputs: Outputs) -> Peer:
    return compiled(_formula(operator), inputs)
