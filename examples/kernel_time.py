"""Prints the GPU's own time for `fp8_quant` on the shapes of TileOPs, measured as TileOPs does.

That is the kernel's duration in CUPTI's trace, so without its launch. Before each call, as many
zeros are written as the second-level cache holds. The figure is the median of three means.
"""

import statistics
from collections.abc import Callable

import torch
from torch import Tensor

import halquant

CALLS = 50
CASES = [
    (8192, 64, torch.float16),
    (8192, 64, torch.bfloat16),
    (4096, 128, torch.float32),
    (16384, 32, torch.float32),
]


def mean_microseconds(function: Callable[[Tensor], object], x: Tensor) -> float:
    filler = x.new_empty(torch.cuda.get_device_properties().L2_cache_size // 4, dtype=torch.int32)
    copies = [x.clone() for _ in range(3)]
    function(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        for call in range(CALLS):
            filler.zero_()
            function(copies[call % 3])
        torch.cuda.synchronize()
    on_gpu = [event for event in trace.events() if event.device_type.name == "CUDA"]
    kernels = [event for event in on_gpu if "FillFunctor" not in event.name]
    if not kernels:
        raise RuntimeError("CUPTI recorded no kernel")
    return float(sum(event.device_time for event in kernels)) / CALLS


def main() -> None:
    print(f"{'microseconds':<28}{'fp8_quant':>10}{'-x':>8}")
    for rows, columns, dtype in CASES:
        x = torch.randn(rows, columns, dtype=dtype, device="cuda")
        ours, least = (
            statistics.median(mean_microseconds(function, x) for _ in range(3))
            for function in (halquant.fp8_quant, torch.neg)
        )
        print(f"{f'{rows}x{columns} {dtype}':<28}{ours:>10.2f}{least:>8.2f}")


if __name__ == "__main__":
    main()
