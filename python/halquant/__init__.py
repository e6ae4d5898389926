"""Quantization kernels that give the same bytes on every target.

Every function takes PyTorch tensors (CPU or CUDA) or NumPy arrays, and returns the same kind.
A wrong dtype or type is a TypeError, and a wrong shape, device or option a ValueError.
`halquant.nn` has layers for PyTorch, which is imported only when it is needed.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from halquant import _fork  # noqa: F401
from halquant._affine import (
    fake_quantize_per_channel_affine,
    fake_quantize_per_channel_affine_backward,
    fake_quantize_per_tensor_affine,
    fake_quantize_per_tensor_affine_backward,
)
from halquant._codes import (
    dequantize,
    fp8_quant,
    fp8_quant_blockwise,
    global_scale,
    quantize,
    quantize_with_transpose,
    rms_norm_quant,
)
from halquant._native import version as _version
from halquant._producers import quantize_rms_norm, quantize_swiglu
from halquant._qat import (
    qat_asymmetric_per_group,
    qat_asymmetric_per_group_backward,
    qat_symmetric_per_channel,
    qat_symmetric_per_channel_backward,
    qat_symmetric_per_tensor,
    qat_symmetric_per_tensor_backward,
)

__version__: str = _version

__all__ = [
    "dequantize",
    "fake_quantize_per_channel_affine",
    "fake_quantize_per_channel_affine_backward",
    "fake_quantize_per_tensor_affine",
    "fake_quantize_per_tensor_affine_backward",
    "fp8_quant",
    "fp8_quant_blockwise",
    "global_scale",
    "qat_asymmetric_per_group",
    "qat_asymmetric_per_group_backward",
    "qat_symmetric_per_channel",
    "qat_symmetric_per_channel_backward",
    "qat_symmetric_per_tensor",
    "qat_symmetric_per_tensor_backward",
    "quantize",
    "quantize_rms_norm",
    "quantize_swiglu",
    "quantize_with_transpose",
    "rms_norm_quant",
]

if TYPE_CHECKING:
    from halquant import nn as nn
else:

    def __getattr__(name: str) -> object:
        if name == "nn":
            return import_module("halquant.nn")
        raise AttributeError(f"module 'halquant' has no attribute {name!r}")
