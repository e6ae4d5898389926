"""`x @ weight.T` in FP8 on a Hopper GPU.

The codes and scales go into PyTorch's scaled matrix product as they are: `.t()` is only a view.
"""

import torch
from torch import Tensor
from torch.nn.functional import ScalingType, scaled_mm

import halquant


def rowwise_linear(x: Tensor, weight: Tensor) -> Tensor:
    a, a_scales = halquant.quantize(x, scale_layout="scaled_mm")
    b, b_scales = halquant.quantize(weight, scale_layout="scaled_mm")
    return scaled_mm(a, b.t(), a_scales, ScalingType.RowWise, b_scales.t(), ScalingType.RowWise)


def blockwise_linear(x: Tensor, weight: Tensor) -> Tensor:
    a, a_scales = halquant.quantize(x, block=(1, 128), scale_layout="scaled_mm")
    b, b_scales = halquant.quantize(weight, block=(128, 128), scale_layout="scaled_mm")
    return scaled_mm(
        a, b.t(), a_scales, ScalingType.BlockWise1x128, b_scales.t(), ScalingType.BlockWise128x128
    )


if __name__ == "__main__":
    if not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] != 9:
        raise SystemExit("This example needs a Hopper GPU.")
    torch.manual_seed(0)
    x = torch.randn(256, 384, dtype=torch.bfloat16, device="cuda")
    weight = torch.randn(512, 384, dtype=torch.bfloat16, device="cuda")
    exact = x.double() @ weight.double().T
    for linear in (rowwise_linear, blockwise_linear):
        error = (linear(x, weight) - exact).norm() / exact.norm()
        print(f"{linear.__name__}: relative error {error:.4f}")
