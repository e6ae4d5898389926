"""Prints the host's time for a call on a small tensor, with the allocation of its outputs.

Beside halquant stand the same formula in eager PyTorch, and that formula under torch.compile. On a
GPU the calls only enqueue work, and the wait for it is not timed.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import plain_pytorch
import torch
from torch._inductor import config as inductor

import halquant

CALLS_A_ROUND = 100
ROWS, COLUMNS = 16, 256


def small_calls(device: str) -> list[tuple[str, tuple[Any, ...]]]:
    """The name and arguments of a call of every function."""
    x = torch.randn(ROWS, COLUMNS, dtype=torch.bfloat16, device=device)

    def steps(*shape: int) -> torch.Tensor:
        return torch.full(shape, 0.05, device=device)

    wide = x.repeat(1, 4)  # Its sum takes a second launch.
    groups = ROWS * COLUMNS // 128
    with_twins = {
        "fake_quantize_per_channel_affine": (x, steps(ROWS), steps(ROWS).int(), 0, -128, 127),
        "fake_quantize_per_tensor_affine": (x, 0.05, 0, -128, 127),
        "qat_symmetric_per_channel": (x, steps(ROWS, 1)),
        "qat_symmetric_per_tensor": (x, steps(1, 1)),
        "qat_asymmetric_per_group": (x, steps(groups, 1), steps(groups, 1)),
    }
    return [
        ("quantize", (x,)),
        ("quantize_rms_norm", (x, steps(COLUMNS), torch.zeros_like(x))),
        ("quantize_swiglu", (x,)),
        ("quantize_with_transpose", (x,)),
        ("dequantize", halquant.quantize(x)),
        ("global_scale", (x,)),
        ("fp8_quant", (x,)),
        ("fp8_quant_blockwise", (x,)),
        ("fp8_quant_blockwise", (x, 0.0, True)),
        ("rms_norm_quant", (x, steps(COLUMNS), steps(COLUMNS), steps(1), steps(1))),
        *with_twins.items(),
        *((f"{name}_backward", (x, *arguments)) for name, arguments in with_twins.items()),
        ("qat_symmetric_per_tensor_backward", (wide, wide, steps(1, 1))),
    ]


def median_microseconds(calls: list[Callable[[], object]], device: str, rounds: int) -> list[float]:
    """The calls take turns, so that a busy moment costs them alike. The first round is not kept."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds + 1):
        for call, kept in zip(calls, times, strict=True):
            torch.get_device_module(device).synchronize()
            start = time.perf_counter()
            for _ in range(CALLS_A_ROUND):
                call()
            kept.append((time.perf_counter() - start) / CALLS_A_ROUND * 1e6)
    return [statistics.median(kept[1:]) for kept in times]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--backend", default="inductor", help="of torch.compile")
    options = parser.parse_args(arguments)

    inductor.compile_threads = 1  # Its workers would start up while calls are timed.
    print(f"{'microseconds a call':<44}{'outputs':>8}{'halquant':>10}{'eager':>10}{'compiled':>10}")
    for name, inputs in small_calls(options.device):
        functions = [getattr(halquant, name)]
        if formula := getattr(plain_pytorch, name, None):
            functions += [formula, torch.compile(formula, fullgraph=True, backend=options.backend)]
        calls: list[Callable[[], object]] = [partial(function, *inputs) for function in functions]
        results = calls[0]()
        outputs = len(results) if isinstance(results, tuple) else 1
        medians = median_microseconds(calls, options.device, options.rounds)
        print(f"{name:<44}{outputs:>8}" + "".join(f"{median:>10.1f}" for median in medians))


if __name__ == "__main__":
    main()
