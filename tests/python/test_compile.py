import pytest
import torch
from cases import every_case, every_differentiable_case, expected_gradients, wanting_gradients
from support import assert_same_bytes, run_python

import halquant


@every_case
def test_one_graph_serves_every_shape(case, device):
    # Inductor gets the twins in test_gradients.
    backend = "aot_eager" if case.name.endswith("_backward") else "inductor"
    compiled = torch.compile(lambda *a: case(*a), fullgraph=True, dynamic=True, backend=backend)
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


@pytest.mark.parametrize(
    ("dynamic", "kind", "backend"),
    [
        (None, int, "inductor"),
        (None, float, "aot_eager"),
        (True, int, "aot_eager"),
        (True, float, "inductor"),
    ],
)
def test_one_graph_serves_every_affine_scale(dynamic, kind, backend, device):
    def function(x, *numbers):
        y = halquant.fake_quantize_per_tensor_affine(x, *numbers, -9, 9)
        return y, halquant.fake_quantize_per_tensor_affine_backward(y, x, *numbers, -9, 9)

    def with_gradient(function, *numbers):
        y, dx = function(x, *numbers)
        return y, dx, *torch.autograd.grad(y.sum(), x)

    compiled = torch.compile(function, fullgraph=True, dynamic=dynamic, backend=backend)
    x = torch.randn(6, 64, device=device, requires_grad=True)
    for n in range(12):
        numbers = 0.1 + n / 77, kind(5.3 - n * 1.1)
        # By default PyTorch takes any number for a constant, until it has changed.
        may_compile = n < (1 if dynamic else 2)
        with torch.compiler.set_stance("default" if may_compile else "fail_on_recompile"):
            assert_same_bytes(with_gradient(compiled, *numbers), with_gradient(function, *numbers))


def test_a_changing_zero_point_is_still_checked(device):
    function = halquant.fake_quantize_per_tensor_affine
    compiled = torch.compile(lambda *a: function(*a, 0, 9), dynamic=True, backend="aot_eager")
    compiled(torch.ones(4, device=device), 0.5, 3)
    with pytest.raises((ValueError, RuntimeError), match="zero_point is 10"):
        compiled(torch.ones(4, device=device), 0.5, 10)


@pytest.mark.parametrize(
    "options",
    [
        {"block": (1, 128), "scale_layout": "deepgemm"},
        {"format": "mxfp4", "scale_layout": "swizzled"},
    ],
    ids=str,
)
def test_out(options, device):
    x = torch.randn(6, 300, device=device)
    out = codes, scales = halquant.quantize(x * 2 + 1, **options)
    if scales.dtype == torch.float8_e8m0fnu and torch.__version__ < "2.16":
        scales = scales.view(torch.uint8)  # As docs/python.md advises.
    compiled = torch.compile(halquant.quantize, fullgraph=True, dynamic=True)
    compiled(x, out=(codes, scales), **options)
    assert_same_bytes(out, halquant.quantize(x, **options))


def test_between_generated_kernels(device):
    def function(x):
        codes, scales = halquant.quantize((x * 2).t(), block=(1, 128), scale_layout="scaled_mm")
        y = halquant.dequantize(codes, scales * 4, (1, 128), torch.float32) + 1
        return halquant.dequantize(*halquant.quantize(y, "mxfp4"), dtype="f32")

    x = torch.randn(300, 6, device=device)
    assert_same_bytes(torch.compile(function, fullgraph=True, dynamic=True)(x), function(x))


def test_the_first_call_of_all_may_be_compiled():
    printed = run_python("""
        import halquant, torch
        compiled = torch.compile(halquant.fp8_quant, fullgraph=True, backend="aot_eager")
        print(compiled(torch.full((1, 4), 896.0))[0].item())
    """)
    assert printed == "2.0\n"
