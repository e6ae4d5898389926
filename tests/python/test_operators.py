"""halquant among PyTorch's own machinery: its checks of operators, autograd and export."""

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
import halquant.ops


def assert_passes_opcheck(call):
    with Recorder() as recorder:
        call()
    ((operator, arguments),) = [call for call in recorder.calls if call[0].namespace == "halquant"]
    checks = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
    # PyTorch's schema check does arithmetic on the inputs, which it cannot in FP8 or FP4. The same
    # operator gets that check with codes in uint8.
    if not (arguments[0].is_floating_point() and arguments[0].itemsize == 1):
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


@pytest.mark.parametrize("has_out", [False, True])
@pytest.mark.parametrize("returns_norm", [False, True])
def test_opcheck_with_a_residual(has_out, returns_norm, device):
    x, gamma, residual = (torch.randn(shape, device=device) for shape in [(6, 64), 64, (6, 64)])
    options = {"format": "int8", "return_norm": returns_norm}
    out = halquant.quantize_rms_norm(residual, gamma, **options) if has_out else None
    assert_passes_opcheck(
        lambda: halquant.quantize_rms_norm(x, gamma, residual, out=out, **options)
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


@over([case for case in CASES if not case.name.startswith(("fake_", "qat_"))])
def test_the_other_functions_have_no_gradient(case):
    arguments = map_tensors(
        lambda tensor: tensor.requires_grad_(tensor.is_floating_point()), case.arguments()
    )
    with Recorder():
        dispatched = as_tuple(case(*arguments))
    assert not any(result.requires_grad for result in as_tuple(case(*arguments)) + dispatched)


@over([case for case in CASES if case.name.endswith("_backward")])
def test_a_twin_is_constant_in_all_but_the_gradient(case):
    g, *others = case.arguments()
    others = map_tensors(lambda tensor: tensor.requires_grad_(tensor.is_floating_point()), others)
    with Recorder():
        dispatched = as_tuple(case(g, *others))
    assert not any(result.requires_grad for result in as_tuple(case(g, *others)) + dispatched)


@every_case
def test_functionalize(case):
    arguments = case.arguments()
    assert_same_bytes(torch.func.functionalize(case)(*arguments), case(*arguments))


def test_a_default_device_does_not_move_the_outputs():
    x = torch.randn(4, 8)
    with torch.device("meta"):
        results = halquant.quantize(x)
    assert_same_bytes(results, halquant.quantize(x))


class RoundTrip(torch.nn.Module):
    def forward(self, x):
        x = halquant.dequantize(*halquant.quantize(x, block=(1, 128)), (1, 128))
        x = halquant.dequantize(*halquant.quantize(x, "int4"))
        # PyTorch saves no graph with a float4 tensor, so these codes are bytes.
        out = [x.new_empty(x.shape[0], width, dtype=torch.uint8) for width in (100, 13)]
        g = halquant.global_scale(x)
        halquant.quantize(x, "nvfp4", global_scale=g, out=out)
        return halquant.dequantize(*out, format="nvfp4", global_scale=g)


class Swizzled(torch.nn.Module):
    def forward(self, x):
        return halquant.quantize(x, "mxfp4", scale_layout="swizzled")


def exported(module, strict):
    rows = {"x": {0: torch.export.Dim("rows")}}
    return torch.export.export(module, (torch.randn(6, 200),), dynamic_shapes=rows, strict=strict)


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict, tmp_path):
    x = torch.randn(139, 200)
    assert_same_bytes(exported(Swizzled(), strict).module()(x), Swizzled()(x))
    torch.export.save(exported(RoundTrip(), strict), tmp_path / "saved.pt2")
    assert_same_bytes(torch.export.load(tmp_path / "saved.pt2").module()(x), RoundTrip()(x))


OPTIONS = (
    "str format, int block_rows, int block_columns, int rule, float amax_floor, float? scale_max"
)


@pytest.mark.parametrize(
    "released",
    [
        f"quantize(Tensor x, {OPTIONS}, int scale_layout) -> (Tensor, Tensor)",
        f"quantize_into(Tensor x, Tensor(a!) codes, Tensor(b!) scales, {OPTIONS}) -> ()",
        "dequantize(Tensor codes, Tensor scales, int block_rows, int block_columns, str dtype, "
        "str? format) -> Tensor",
    ],
    ids=lambda schema: schema.partition("(")[0],
)
def test_a_schema_that_grew_still_fits_saved_graphs(released):
    schema = getattr(torch.ops.halquant, released.partition("(")[0]).default._schema
    assert schema.is_backward_compatible_with(torch._C.parse_schema(f"halquant::{released}"))


def test_the_calls_of_a_saved_graph_mean_what_they_did():
    x, operators = torch.randn(6, 200), torch.ops.halquant
    expected = halquant.quantize(x, "e5m2", (1, 128), "pow2")
    out = operators.quantize(x * 2, "e5m2", 1, 128, 2, 0.0, None, 0)
    operators.quantize_into(x, *out, "e5m2", 1, 128, 2, 0.0, None)
    assert_same_bytes(out, expected)
    y = operators.dequantize(*out, 1, 128, "bf16", None)
    assert_same_bytes(y, halquant.dequantize(*expected, (1, 128)))
