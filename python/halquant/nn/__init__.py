"""Training in PyTorch: layers that round their weights, their export, and products in FP8."""

from halquant.nn._converter_schemes import ConverterScheme
from halquant.nn._export import export
from halquant.nn._fp8 import FP8Linear, FP8Report, train_in_fp8
from halquant.nn._layers import QATLinear, QATModule
from halquant.nn._pretrained import load_quantizers
from halquant.nn._quantizer import Quantizer
from halquant.nn._schemes import PerChannel, PerGroup, PerTensor, Scheme
from halquant.nn._swap import reset_quantizers, swap_layer, swap_linears, unswap_linears

__all__ = [
    "ConverterScheme",
    "FP8Linear",
    "FP8Report",
    "PerChannel",
    "PerGroup",
    "PerTensor",
    "QATLinear",
    "QATModule",
    "Quantizer",
    "Scheme",
    "export",
    "load_quantizers",
    "reset_quantizers",
    "swap_layer",
    "swap_linears",
    "train_in_fp8",
    "unswap_linears",
]
