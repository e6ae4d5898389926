"""halquant among PyTorch's own machinery: autograd, fake tensors, transforms and export."""

import itertools

import pytest
import torch
from cases import (
    CASES,
    every_case,
    every_differentiable_case,
    expected_gradients,
    over,
    wanting_gradients,
)
from support import Recorder, as_tuple, assert_same_bytes, map_tensors

import halquant


def assert_passes_opcheck(call):
    with Recorder() as recorder:
        call()
    ((operator, arguments),) = recorder.calls
    assert operator.namespace == "halquant"
    checks = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
    # PyTorch's schema check does arithmetic on the inputs, which it cannot in FP8. The same
    # operator gets that check with codes in uint8.
    if arguments[0].dtype != torch.float8_e4m3fn:
        checks.append("test_schema")
    results = torch.library.opcheck(operator, arguments, test_utils=checks)
    assert results == dict.fromkeys(checks, "SUCCESS")


@every_case
def test_opcheck(case, device):
    arguments = wanting_gradients(case, case.arguments(device))
    assert_passes_opcheck(lambda: case(*arguments))


def test_opcheck_with_out(device):
    x = torch.randn(6, 200, device=device)
    out = halquant.quantize(-x * 2, "int8")
    assert_passes_opcheck(lambda: halquant.quantize(x, "int8", out=out))


def assert_fakes_match(function, x, **options):
    def layouts(results):
        return [(result.dtype, result.shape, result.stride()) for result in results]

    assert layouts(function(x.to("meta"), **options)) == layouts(function(x, **options))


MATRICES = [(0, 0), (0, 5), (5, 0), (1, 1), (5, 129), (129, 640)]


@pytest.mark.parametrize("shape", [(300,), *MATRICES, (2, 3, 130, 384)], ids=str)
def test_fake_quantize_has_the_real_layouts(shape):
    for block, layout in itertools.product(
        ["row", (1, 128), (128, 128)], ["plain", "scaled_mm", "deepgemm"]
    ):
        if (block, layout) != ("row", "deepgemm") and (block, len(shape)) != ((128, 128), 1):
            assert_fakes_match(
                halquant.quantize, torch.ones(shape), block=block, scale_layout=layout
            )


@pytest.mark.parametrize("shape", MATRICES, ids=str)
def test_fake_blockwise_has_the_real_layouts(shape):
    for transposes, packs, method in itertools.product(*[[False, True]] * 2, ["1x128", "128x128"]):
        assert_fakes_match(
            halquant.fp8_quant_blockwise,
            torch.ones(shape),
            input_transpose=True,
            output_scale_transpose=transposes,
            using_ue8m0_scale=packs,
            quant_method=method,
        )


@every_differentiable_case
def test_autograd_gives_the_twins_gradients(case, device):
    arguments = wanting_gradients(case, case.arguments(device))
    y = case(*arguments)
    assert_same_bytes(y, case.expected(*arguments))
    g = torch.randn_like(y)
    gradients = torch.autograd.grad(y, arguments[: case.gradients], g)
    assert_same_bytes(gradients, expected_gradients(case, g, arguments))


@every_differentiable_case
def test_the_last_input_alone_may_want_a_gradient(case):
    arguments = case.arguments()
    last = arguments[case.gradients - 1].requires_grad_()
    y = case(*arguments)
    y.sum().backward()  # whose gradient is a broadcast
    assert_same_bytes(last.grad, expected_gradients(case, torch.ones_like(y), arguments)[-1])


@over([case for case in CASES if not case.gradients])
def test_the_other_functions_have_no_gradient(case):
    arguments = map_tensors(
        lambda tensor: tensor.requires_grad_(tensor.is_floating_point()), case.arguments()
    )
    with Recorder():
        dispatched = as_tuple(case(*arguments))
    assert not any(result.requires_grad for result in as_tuple(case(*arguments)) + dispatched)


def test_a_second_derivative_is_an_error():
    weight = torch.randn(4, 8, requires_grad=True)
    loss = halquant.qat_symmetric_per_channel(weight, torch.ones(4, 1)).square().sum()
    (gradient,) = torch.autograd.grad(loss, weight, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.sum().backward()


def test_autograd_notices_a_write_to_out():
    x = torch.randn(4, 8)
    out = halquant.quantize(x)
    loss = (torch.ones(4, requires_grad=True) * out[1]).sum()
    halquant.quantize(x, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode():
    x = torch.randn(4, 8)
    with torch.inference_mode():
        out = halquant.quantize(x * 2)
        halquant.quantize(x, out=out)
    assert_same_bytes(out, halquant.quantize(x))


def test_a_default_device_does_not_move_the_outputs():
    x = torch.randn(4, 8)
    with torch.device("meta"):
        results = halquant.quantize(x)
    assert_same_bytes(results, halquant.quantize(x))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap():
    x = torch.randn(3, 4, 8)
    assert_same_bytes(torch.vmap(halquant.quantize)(x, format="int8"), halquant.quantize(x, "int8"))


class RoundTrip(torch.nn.Module):
    def forward(self, x):
        return halquant.dequantize(*halquant.quantize(x, block=(1, 128)), (1, 128))


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict, tmp_path):
    rows = {"x": {0: torch.export.Dim("rows")}}
    program = torch.export.export(
        RoundTrip(), (torch.randn(6, 200),), dynamic_shapes=rows, strict=strict
    )
    torch.export.save(program, tmp_path / "saved.pt2")
    x = torch.randn(9, 200)
    assert_same_bytes(torch.export.load(tmp_path / "saved.pt2").module()(x), RoundTrip()(x))
