"""A call of every function, with options that are not the defaults, and what it must return.

The answers come from the formulas that the goldens are made with.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import formulas
import producers
import pytest
import static_formulas
import torch
from support import as_tuple, map_tensors

import halquant


@dataclass
class Case:
    name: str
    make: Callable  # From a matrix to the positional arguments.
    reference: Callable
    keywords: dict = field(default_factory=dict)
    gradients: int = 0  # How many of the first arguments get one.
    named: str | None = None  # The keyword that the last argument is passed by.
    needs_whole_rows: bool = False
    measures_tensor: bool = False
    needs_whole_columns: bool = False

    def arguments(self, device="cpu", rows=6, columns=192, dtype=torch.bfloat16):
        matrix = (torch.randn(rows, columns) * 3).to(dtype)
        return map_tensors(lambda tensor: tensor.to(device), self.make(matrix))

    def _call(self, function, arguments):
        if self.named:
            return function(*arguments[:-1], **{self.named: arguments[-1]}, **self.keywords)
        return function(*arguments, **self.keywords)

    def __call__(self, *arguments):
        return self._call(getattr(halquant, self.name), arguments)

    def expected(self, *arguments):
        on_cpu = map_tensors(lambda tensor: tensor.detach().cpu(), arguments)
        return self._call(self.reference, on_cpu)


def steps(*shape):
    return torch.rand(shape) * 0.3 + 0.1


def per_channel_affine(x):
    channels = x.shape[1]
    return x, steps(channels), torch.randint(-3, 3, (channels,), dtype=torch.int32), -1, -7, 9


def per_tensor_affine_results(g, x, scale, zero_point, *levels):
    numbers = torch.tensor([scale]), torch.tensor([zero_point])
    return tuple(result[0] for result in affine_results(g[None], x[None], *numbers, 0, *levels))


def qat_results(formula):
    return lambda *arguments, **options: tuple(formula(*arguments, **options).values())


def per_group(x):
    groups = x.numel() // 32
    return x, steps(groups, 1), steps(groups, 1).to(x.dtype)


def twins(name, make, results, gradients, **keywords):
    """`results` takes the backward call's arguments, and gives y and then the gradients."""

    def forward(x, *others, **options):
        return results(x, x, *others, **options)[0]

    def backward(*arguments, **options):
        return results(*arguments, **options)[1:]

    return [
        Case(name, make, forward, keywords, gradients),
        Case(f"{name}_backward", lambda x: (torch.randn_like(x), *make(x)), backward, keywords),
    ]


def dynamic(name, make, named=None, needs_whole_rows=False, measures_tensor=False, **keywords):
    reference = getattr(formulas, name)
    return Case(name, make, reference, keywords, 0, named, needs_whole_rows, measures_tensor)


def fused(name, make, named=None, **keywords):
    return Case(name, make, getattr(producers, name), keywords, 0, named, needs_whole_rows=True)


def both_ways(*options, by_row=False, measures_tensor=False, **keywords):
    def reference(x, *arguments, **named):
        views = x, x.mT.contiguous()
        return tuple(one for view in views for one in formulas.quantize(view, *arguments, **named))

    flags = {"needs_whole_rows": by_row, "needs_whole_columns": by_row}
    flags["measures_tensor"] = measures_tensor
    return Case("quantize_with_transpose", lambda x: (x, *options), reference, keywords, **flags)


def swizzled_nvfp4(x):
    g = formulas.global_scale(x)
    return *formulas.quantize(x, "nvfp4", global_scale=g, scale_layout="swizzled"), g


def rms_norm(x):
    columns = x.shape[1]
    beta = steps(1, columns).to(x.dtype)
    return x, steps(columns), beta, steps(1), torch.tensor([3], dtype=torch.int8), 0.5, "e5m2"


affine_results = static_formulas.per_channel_affine
LEVELS = {"eps": 0.15, "min_v": -7.0, "max_v": 9.0}
ROWS = {"needs_whole_rows": True}
CASES = [
    dynamic("quantize", lambda x: (x,), **ROWS),
    dynamic("quantize", lambda x: (x, "hif8", "row", "multiply", 8.0), scale_max=12, **ROWS),
    dynamic("quantize", lambda x: (x, "e5m2", (1, 128), "pow2"), scale_layout="deepgemm"),
    dynamic("quantize", lambda x: (x, "e4m3", (128, 128)), scale_layout="scaled_mm"),
    dynamic("quantize", lambda x: (x, "int8", "tensor", "multiply"), measures_tensor=True),
    dynamic("quantize", lambda x: (x, "e5m2", steps()), named="scale"),
    dynamic("quantize", lambda x: (x, "mxfp8", None, "floor"), scale_layout="swizzled", **ROWS),
    dynamic("quantize", lambda x: (x, "nvfp4", steps(1) * 900), named="global_scale"),
    dynamic("quantize", lambda x: (x, "int4", (1, 64))),
    both_ways("int8", by_row=True),
    both_ways("e5m2", (1, 128), "multiply", scale_layout="scaled_mm"),
    both_ways("e4m3", (128, 128)),
    both_ways("e4m3", "tensor", measures_tensor=True),
    # A residual and counts leave more than a result: test_residual.py and test_counts.py.
    fused("quantize_rms_norm", lambda x: (x, steps(x.shape[1])), block=(1, 128), rule="pow2"),
    fused(
        "quantize_rms_norm",
        lambda x: (x, steps(x.shape[1]).to(x.dtype), steps(1) * 900),
        named="global_scale",
        format="nvfp4",
        epsilon=0.5,
        gamma_offset=1,
        return_norm=True,
    ),
    fused("quantize_swiglu", lambda x: (x,), scale_layout="scaled_mm"),
    fused("quantize_swiglu", lambda x: (x, 2.5), format="mxfp4", scale_layout="swizzled"),
    dynamic("global_scale", lambda x: (x,), measures_tensor=True),
    dynamic("dequantize", lambda x: formulas.quantize(x, "mxfp4")),
    dynamic("dequantize", swizzled_nvfp4, named="global_scale", scale_layout="swizzled", **ROWS),
    dynamic(
        "dequantize", lambda x: (*formulas.quantize(x, "int4", (1, 32)), (1, 32)), format="int4"
    ),
    dynamic("dequantize", formulas.quantize),
    dynamic(
        "dequantize", lambda x: (*formulas.quantize(x, "hif8", "tensor"), "tensor"), format="hif8"
    ),
    dynamic(
        "dequantize",
        lambda x: (
            *formulas.fp8_quant_blockwise(x, output_scale_transpose=False, using_ue8m0_scale=True),
            (1, 128),
            torch.float16,
        ),
    ),
    dynamic("fp8_quant", lambda x: (x,), **ROWS),
    dynamic("fp8_quant_blockwise", lambda x: (x,)),
    dynamic("fp8_quant_blockwise", lambda x: (x,), using_ue8m0_scale=True),
    dynamic(
        "fp8_quant_blockwise", lambda x: (x, 8.0, True, False, False, False), output_type="e5m2"
    ),
    dynamic("fp8_quant_blockwise", lambda x: (x, 0.0, True, True, True, False, True, "128x128")),
    Case("rms_norm_quant", rms_norm, static_formulas.rms_norm_quant, **ROWS),
    Case(
        "rms_norm_quant",
        lambda x: (x, steps(x.shape[1]), None, steps(), steps(1)),
        static_formulas.rms_norm_quant,
        **ROWS,
    ),
    *twins("fake_quantize_per_channel_affine", per_channel_affine, affine_results, 1),
    *twins(
        "fake_quantize_per_tensor_affine",
        lambda x: (x, 0.25, 1, -7, 9),
        per_tensor_affine_results,
        1,
    ),
    *twins(
        "qat_symmetric_per_channel",
        lambda x: (x, steps(len(x), 1)),
        qat_results(static_formulas.qat_symmetric_per_channel),
        2,
        **LEVELS,
    ),
    *twins(
        "qat_symmetric_per_tensor",
        lambda x: (x, (steps(1, 1) + 0.1).to(x.dtype)),
        qat_results(static_formulas.qat_symmetric_per_tensor),
        2,
        **LEVELS,
    ),
    *twins(
        "qat_asymmetric_per_group",
        per_group,
        qat_results(static_formulas.qat_asymmetric_per_group),
        3,
        group_size=32,
        bit=3,
        eps=0.15,
        clip_val=0.9,
    ),
]


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


every_case = over(CASES)
every_differentiable_case = over([case for case in CASES if case.gradients])


def wanting_gradients(case, arguments):
    for tensor in arguments[: case.gradients]:
        tensor.requires_grad_()
    return arguments


def expected_gradients(case, g, arguments):
    twin = next(other for other in CASES if other.name == f"{case.name}_backward")
    return as_tuple(twin.expected(g, *arguments))
