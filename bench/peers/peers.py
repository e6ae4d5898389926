"""The other ways to compute an operator. Each gives a function of the inputs, or says why not."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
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


def compiled(operator: str, inputs: Outputs) -> Peer:
    function = torch.compile(_formula(operator), fullgraph=True, dynamic=False)
    # This also forgets earlier shapes, too many of which would make the compiler give up.
    _, sources = run_and_get_code(function, *inputs)
    if inputs[0].is_cuda:
        return Peer(function)
    return Peer(function, {"vectorized": any("at::vec::" in source for source in sources)})


def torchao(operator: str, inputs: Outputs) -> Peer | None:
    """Its Triton kernels for FP8, which all multiply. None for an operator that it lacks."""
    x = inputs[0]
    blockwise = (
        "quantize_1x128_multiply",
        "quantize_128x128_multiply",
        "blockwise_1x128_transposed",
    )
    if operator not in (*blockwise, "quantize_row_multiply") or not x.is_cuda:
        return None
    if torch.cuda.get_device_capability() < (8, 9):
        raise Skipped("this GPU has no FP8")
    if operator not in blockwise:
        rowwise = import_module("torchao.prototype.moe_training.kernels.float8_rowwise")
        return Peer(
            rowwise.triton_fp8_rowwise_2d_scale_and_cast,
            comparable=lambda outputs: (outputs[0], outputs[1].reciprocal()),
        )
    if x.shape[1] % 128 or (operator != blockwise[0] and x.shape[0] % 128):
        raise Skipped("it needs whole blocks")
    kernels = import_module("torchao.prototype.blockwise_fp8_training.kernels")
    by_rows = kernels.triton_fp8_blockwise_act_quant_lhs
    if operator == blockwise[0]:
        return Peer(by_rows)
    if operator == blockwise[1]:
        # The column-major codes of the transpose are the row-major ones of x.
        return Peer(
            kernels.triton_fp8_blockwise_weight_quant_transposed_rhs,
            comparable=lambda outputs: tuple(output.T for output in outputs),
        )
    by_columns = kernels.triton_fp8_blockwise_act_quant_transposed_lhs
    return Peer(lambda x: (*by_rows(x), *by_columns(x)), comparable=None)  # No powers of two.


PEERS: dict[str, Callable[[str, Outputs], Peer | None]] = {
    "PyTorch eager": eager,
    "torch.compile": compiled,
    "torchao": torchao,
}
