"""On meta and fake tensors, every function describes its real results and makes its real errors."""

import contextlib
import itertools

import pytest
import torch
from cases import every_case, every_differentiable_case, wanting_gradients
from support import as_tuple, each_tensor_replaced, map_tensors, retyped
from torch._subclasses import FakeTensorMode

import halquant


@pytest.fixture(params=["meta", "fake"])
def without_values(request):
    """Calls a function with stand-ins for its tensors."""

    def call(function, *arguments, **options):
        mode = FakeTensorMode() if request.param == "fake" else None
        stand_ins = map_tensors(mode.from_tensor if mode else lambda t: t.to("meta"), arguments)
        with mode or contextlib.nullcontext():
            return function(*stand_ins, **options)

    return call


def outcome(function, *arguments, **options):
    try:
        results = as_tuple(function(*arguments, **options))
    except (TypeError, ValueError) as error:
        return type(error)
    return [(result.dtype, result.shape, result.stride()) for result in results]


def assert_same_outcome(without_values, function, *arguments, **options):
    real = outcome(function, *arguments, **options)
    assert outcome(without_values, function, *arguments, **options) == real
    return real


@every_case
def test_results(case, without_values):
    assert isinstance(assert_same_outcome(without_values, case, *case.arguments()), list)


@every_differentiable_case
def test_gradients(case, without_values):
    def gradients(*arguments):
        inputs = wanting_gradients(case, arguments)[: case.gradients]
        return torch.autograd.grad(case(*arguments).sum(), inputs)

    assert isinstance(assert_same_outcome(without_values, gradients, *case.arguments()), list)


SPOILERS = [
    retyped(torch.float64),
    retyped(torch.float16),
    retyped(torch.uint8),
    lambda tensor: torch.zeros(tensor.shape, dtype=torch.float4_e2m1fn_x2),
    lambda tensor: tensor[None],
    lambda tensor: tensor.flatten()[0],
    lambda tensor: tensor.new_zeros(*tensor.shape[:-1], 7),
    lambda tensor: tensor.new_zeros(7, *tensor.shape[1:]),
]


@every_case
def test_a_wrong_tensor_in_any_argument(case, without_values):
    outcomes = [
        assert_same_outcome(without_values, case, *arguments)
        for spoil in SPOILERS
        for arguments in each_tensor_replaced(case.arguments(), spoil)
    ]
    assert TypeError in outcomes


def test_a_wrong_option(without_values):
    x, steps = torch.ones(4, 8), torch.ones(4, 1)
    for call in [
        (halquant.quantize, x, "int8", (1, 128)),
        (halquant.quantize, x, "mxfp4", (1, 16)),
        (halquant.quantize, x[:, :7], "int4"),
        (halquant.quantize, x, "nvfp4"),
        (halquant.quantize_rms_norm, x, x[0], None, -1.0),
        (halquant.quantize_swiglu, x, 0.0),
        (halquant.quantize_swiglu, x[:, :7]),
        (halquant.quantize_swiglu, x[:, :6], None, "int4"),
        (halquant.dequantize, *halquant.quantize(x, "int4")),
        (halquant.dequantize, *halquant.quantize(x, "mxfp4"), (1, 1)),
        (halquant.fp8_quant_blockwise, x, -1.0),
        (halquant.qat_asymmetric_per_group, x, steps, steps, 0),
        (halquant.qat_asymmetric_per_group, x, steps, steps, 5),
        (halquant.qat_asymmetric_per_group, x, steps, steps, 8, 9),
        (halquant.fake_quantize_per_channel_affine, x, x[0], x[0], 2, 0, 9),
    ]:
        assert assert_same_outcome(without_values, *call) is ValueError


def with_norm(x, **options):
    gamma = torch.ones(256, device=x.device)
    return halquant.quantize_rms_norm(x, gamma, return_norm=True, **options)


@pytest.mark.parametrize(
    "options",
    [{"block": (1, 128)}, {"block": "tensor"}, {"format": "mxfp4", "scale_layout": "swizzled"}],
    ids=str,
)
@pytest.mark.parametrize("function", [halquant.quantize, halquant.quantize_swiglu, with_norm])
def test_out(function, options, without_values):
    def into(x, *out):
        return function(x, out=out, **options)

    x = torch.ones(4, 256)
    arguments = [x, *function(x, **options)]
    for spoil in [torch.clone, *SPOILERS]:
        for spoiled in each_tensor_replaced(arguments, spoil):
            assert_same_outcome(without_values, into, *spoiled)


@every_case
def test_a_meta_tensor_goes_only_with_meta_tensors(case, device):
    real = case.arguments(device)
    meta = map_tensors(lambda tensor: tensor.to("meta"), real)
    mixed = [
        *each_tensor_replaced(real, lambda tensor: tensor.to("meta")),
        *each_tensor_replaced(meta, lambda tensor: torch.empty_like(tensor, device=device)),
    ]
    if len(mixed) == 2:
        assert as_tuple(case(*meta))[0].is_meta
        return
    for arguments in mixed:
        with pytest.raises(ValueError, match=r"is on device \S+; it must be on"):
            case(*arguments)


@pytest.mark.parametrize("which", [0, 1, 2])
def test_out_too(which):
    arguments = [torch.ones(4, 8), *halquant.quantize(torch.ones(4, 8))]
    arguments[which] = arguments[which].to("meta")
    with pytest.raises(ValueError, match="is on device"):
        halquant.quantize(arguments[0], out=arguments[1:])


MATRICES = [(0, 0), (0, 5), (5, 0), (1, 1), (5, 129), (129, 640)]


@pytest.mark.parametrize("shape", [(), (300,), *MATRICES, (2, 3, 130, 384)], ids=str)
def test_the_layouts_of_quantize(shape, without_values):
    blocks = ["row", (1, 128), (128, 128), "tensor"]
    for (format, block), layout in itertools.product(
        [*(("e4m3", block) for block in blocks), ("mxfp8", None), ("mxfp4", None), ("int4", None)],
        ["plain", "scaled_mm", "deepgemm", "swizzled"],
    ):
        arguments, options = (torch.ones(shape), format, block), {"scale_layout": layout}
        outputs = assert_same_outcome(without_values, halquant.quantize, *arguments, **options)
        if isinstance(outputs, list):
            arguments = *halquant.quantize(*arguments, **options), block
            [(_, restored, _)] = assert_same_outcome(
                without_values, halquant.dequantize, *arguments, format=format, **options
            )
            assert restored == shape


@pytest.mark.parametrize("shape", MATRICES, ids=str)
def test_the_layouts_of_blockwise(shape, without_values):
    for transposes, packs, method in itertools.product(*[[False, True]] * 2, ["1x128", "128x128"]):
        assert_same_outcome(
            without_values,
            halquant.fp8_quant_blockwise,
            torch.ones(shape),
            input_transpose=True,
            output_scale_transpose=transposes,
            using_ue8m0_scale=packs,
            quant_method=method,
        )
