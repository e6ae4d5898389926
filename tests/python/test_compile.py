import pytest
import torch
from cases import every_case, every_differentiable_case, expected_gradients, wanting_gradients
from support import assert_same_bytes, run_python

import halquant


@every_case
def test_one_graph_serves_every_shape(case, device):
    compiled = torch.compile(lambda *arguments: case(*arguments), fullgraph=True, dynamic=True)
    for attempt, (rows, columns) in enumerate([(518, 672), (645, 1120), (1031, 800)]):
        arguments = case.arguments(device, rows, columns)
        with torch.compiler.set_stance("fail_on_recompile" if attempt else "default"):
            assert_same_bytes(compiled(*arguments), case.expected(*arguments))


@every_differentiable_case
def test_gradients(case, device):
    compiled = torch.compile(lambda *arguments: case(*arguments), fullgraph=True, dynamic=True)
    for rows in (6, 11):
        arguments = wanting_gradients(case, case.arguments(device, rows))
        y = compiled(*arguments)
        g = torch.randn_like(y)
        gradients = torch.autograd.grad(y, arguments[: case.gradients], g)
        assert_same_bytes(gradients, expected_gradients(case, g, arguments))


def test_options_that_change_between_calls():
    def function(x, scale, zero_point, format):
        y = halquant.fake_quantize_per_tensor_affine(x, scale, zero_point, -9, 9)
        return y, halquant.rms_norm_quant(y, x[0], None, x[0, 0], x[0, 1], scale, format)

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    x = torch.randn(4, 64)
    for options in [(0.5, 2, 1), (0.25, 3, 292), (0.25, 3.5, torch.float8_e5m2)]:
        assert_same_bytes(compiled(x, *options), function(x, *options))


@pytest.mark.parametrize("layout", ["plain", "deepgemm"])
def test_out(layout, device):
    x = torch.randn(6, 300, device=device)
    out = halquant.quantize(x * 2 + 1, block=(1, 128), scale_layout=layout)
    torch.compile(halquant.quantize, fullgraph=True, dynamic=True)(x, block=(1, 128), out=out)
    assert_same_bytes(out, halquant.quantize(x, block=(1, 128), scale_layout=layout))


def test_between_generated_kernels(device):
    def function(x):
        codes, scales = halquant.quantize((x * 2).t(), block=(1, 128), scale_layout="scaled_mm")
        return halquant.dequantize(codes, scales * 4, (1, 128), torch.float32) + 1

    x = torch.randn(300, 6, device=device)
    assert_same_bytes(torch.compile(function, fullgraph=True, dynamic=True)(x), function(x))


def test_the_first_call_of_all_may_be_compiled():
    printed = run_python("""
        import halquant, torch
        compiled = torch.compile(halquant.fp8_quant, fullgraph=True, backend="aot_eager")
        print(compiled(torch.full((1, 4), 896.0))[0].item())
    """)
    assert printed == "2.0\n"
