"""Quantization-aware training in PyTorch: layers that round their weights and learn the scales."""

from halquant.nn._layers import QATLinear, QATModule
from halquant.nn._pretrained import load_quantizers
from halquant.nn._quantizer import Quantizer
from halquant.nn._schemes import PerChannel, PerGroup, PerTensor, Scheme
from halquant.nn._swap import reset_quantizers, swap_layer, swap_linears, unswap_linears

__all__ = [
    "PerChannel",
    "PerGroup",
    "PerTensor",
    "QATLinear",
    "QATModule",
    "Quantizer",
    "Scheme",
    "load_quantizers",
    "reset_quantizers",
    "swap_layer",
    "swap_linears",
    "unswap_linears",
]
