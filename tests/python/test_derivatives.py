"""Every function under every way to differentiate: PyTorch's value, or an error that says why."""

import pytest
import torch
from cases import CASES, over
from straight_through import formula
from support import as_tuple, assert_same_bytes
from torch import autograd, func
from torch.autograd import forward_ad

import halquant

FAKE_QUANTIZERS = [case for case in CASES if case.name.startswith(("fake_", "qat_"))]
OTHERS = [case for case in CASES if case not in FAKE_QUANTIZERS]


def direction(tensor):
    return torch.linspace(-1, 2, tensor.numel(), device=tensor.device).view(tensor.shape).cos()


def scalar(function):
    """Not linear, so that second derivatives are not zero. A sine of large gradients is chaotic."""
    return lambda *inputs: sum((y.asinh() * direction(y)).sum() for y in function(*inputs))


def every(inputs):
    return tuple(range(len(inputs)))


def leaves(inputs):
    return [tensor.clone().requires_grad_() for tensor in inputs]


def gradient(function, inputs):
    """With zeros where an input has no effect."""
    total = scalar(function)(*inputs) + 0 * sum(tensor.square().sum() for tensor in inputs)
    return autograd.grad(total, inputs, create_graph=True)


def repeated_backward(order):
    def differentiate(function, inputs):
        for _ in range(order):
            function = lambda *inputs, inner=function: gradient(inner, inputs)  # noqa: E731
        return function(*leaves(inputs))

    return differentiate


def dual_numbers(function, inputs):
    with forward_ad.dual_level():
        results = function(*(forward_ad.make_dual(x, direction(x)) for x in inputs))
        return [forward_ad.unpack_dual(result).tangent for result in results]


def dual_numbers_without_grad(function, inputs):
    with torch.no_grad():
        return dual_numbers(function, inputs)


def forward_over_backward(function, inputs):
    return dual_numbers(lambda *duals: gradient(function, duals), leaves(inputs))


def jvp(function, inputs):
    return func.jvp(function, inputs, tuple(map(direction, inputs)))[1]


def jvp_of_one(function, inputs):
    return jvp(lambda first: function(first, *inputs[1:]), inputs[:1])


def bent_jvp(function, inputs):
    """The tangents that reach the function depend on the inputs."""
    return jvp(lambda *inputs: function(*(x + x.square() / 64 for x in inputs)), inputs)


def jvp_of_jvp(function, inputs):
    return jvp(lambda *inputs: bent_jvp(function, inputs), inputs)


def vjp(function, inputs):
    results, pull_back = func.vjp(function, *inputs)
    return pull_back(tuple(map(direction, results)))


def grad(function, inputs):
    return func.grad(scalar(function), every(inputs))(*inputs)


def grad_of(inner):
    return lambda function, inputs: grad(lambda *inputs: inner(function, inputs), inputs)


def per_sample_grad(function, inputs):
    batch = torch.stack([inputs[0], -inputs[0] / 2, inputs[0].flip(1)], 1)
    return torch.vmap(lambda first: grad(function, (first, *inputs[1:])), 1)(batch)


def grad_of_vmap(function, inputs):
    return grad(torch.vmap(function), tuple(torch.stack([x, x * 1.25]) for x in inputs))


def whole(transform):
    return lambda function, inputs: transform(scalar(function), every(inputs))(*inputs)


WAYS = {
    "backward": repeated_backward(1),
    "double backward": repeated_backward(2),
    "triple backward": repeated_backward(3),
    "batched backward": lambda f, inputs: autograd.functional.jacobian(f, inputs, vectorize=True),
    "dual numbers": dual_numbers,
    "dual numbers without grad": dual_numbers_without_grad,
    "forward over backward": forward_over_backward,
    "grad": grad,
    "vjp": vjp,
    "jvp": jvp,
    "jvp of one input": jvp_of_one,
    "jacrev": lambda function, inputs: func.jacrev(function, every(inputs))(*inputs),
    "jacfwd": lambda function, inputs: func.jacfwd(function, every(inputs))(*inputs),
    "hessian": whole(func.hessian),
    "grad of grad": grad_of(grad),
    "grad of jvp": grad_of(bent_jvp),
    "jvp of jvp": jvp_of_jvp,
    "vmap of grad": per_sample_grad,
    "grad of vmap": grad_of_vmap,
}
AUTOGRAD = [name for name in WAYS if name.endswith("backward")]


def as_function_of_floats(call, arguments):
    """Returns a function of just the floating-point tensors, and those."""
    places = [
        n
        for n, value in enumerate(arguments)
        if torch.is_tensor(value) and value.dtype == torch.float32
    ]

    def function(*inputs):
        given = dict(zip(places, inputs, strict=True))
        results = call(*(given.get(n, value) for n, value in enumerate(arguments)))
        # PyTorch cannot convert 4-bit codes.
        return tuple(r.float() for r in as_tuple(results) if r.dtype != torch.float4_e2m1fn_x2)

    return function, tuple(arguments[n] for n in places)


def small_arguments(case, device):
    return case.arguments(device, rows=2, columns=32, dtype=torch.float32)


def assert_close(results, expected):
    # The formulas' terms cancel, and leave rounding errors where ours are exactly zero.
    largest = max(one.abs().max().item() for one in torch.utils._pytree.tree_leaves(expected))
    assert largest > 0
    torch.testing.assert_close(results, expected, rtol=1e-3, atol=1e-3 * largest)


@over(FAKE_QUANTIZERS)
@pytest.mark.parametrize("way", WAYS)
def test_a_fake_quantizer_has_the_derivatives_of_its_formula(case, way, device):
    arguments = small_arguments(case, device)
    results, expected = (
        WAYS[way](*as_function_of_floats(call, arguments)) for call in (case, formula(case))
    )
    assert_close(results, expected)


# The symmetric operators' derivatives are the same code as the asymmetric one's.
@over([case for case in FAKE_QUANTIZERS if case.gradients and "_symmetric" not in case.name])
@pytest.mark.parametrize("way", [grad, jvp, dual_numbers])
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_transforms(case, way, backend):
    function, inputs = as_function_of_floats(case, small_arguments(case, "cpu"))
    compiled = torch.compile(way, fullgraph=True, backend=backend)
    assert_close(compiled(function, inputs), way(function, inputs))


@over([case for case in FAKE_QUANTIZERS if case.gradients])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_both_modes_agree_on_ties_in_narrow_dtypes(case, dtype, device):
    arguments = case.arguments(device, rows=2, columns=32, dtype=dtype)
    arguments[0] = (arguments[0] * 8).round() / 8
    for small in arguments[1 : case.gradients]:
        small.fill_(0.25)
    which = tuple(range(case.gradients))
    forward, reverse = (jac(case, which)(*arguments) for jac in (func.jacfwd, func.jacrev))
    for one, other in zip(forward, reverse, strict=True):
        assert torch.equal(one.to(dtype), other.to(dtype))


@over([case for case in OTHERS if case.name != "dequantize" or case.make.__name__ == "quantize"])
@pytest.mark.parametrize("way", [name for name in WAYS if name not in AUTOGRAD])
def test_no_transform_calls_a_missing_derivative_zero(case, way):
    arguments = small_arguments(case, "cpu")
    if case.name == "rms_norm_quant":
        arguments[5:] = [0.5, "e4m3"]  # As in PyTorch, integers are constants in reverse mode.
    function, inputs = as_function_of_floats(case, arguments)
    if case.name == "dequantize":
        inputs = (inputs[0][:, None],)
    with pytest.raises(NotImplementedError, match=f"halquant.{case.name} has no derivative"):
        WAYS[way](function, inputs)


def test_a_straight_through_estimator_of_ones_own():
    def rounded(x):
        return halquant.dequantize(*halquant.quantize(x), dtype=x.dtype)

    x = torch.randn(2, 8)
    gradient = func.grad(lambda x: (x + (rounded(x) - x).detach()).square().sum())(x)
    torch.testing.assert_close(gradient, 2 * rounded(x))
    assert_same_bytes(jvp(lambda x: x * rounded(x.detach()), (x,)), direction(x) * rounded(x))


def test_a_gradient_penalty_as_with_pytorchs_operator():
    def second(operator):
        x = torch.tensor([0.3, 40.0], requires_grad=True)
        loss = (operator(x, 0.1, 0, -128, 127).square() + x.square()).sum()
        (first,) = autograd.grad(loss, x, create_graph=True)
        return autograd.grad(first.sum(), x)[0].tolist()

    ours = second(halquant.fake_quantize_per_tensor_affine)
    assert ours == second(torch.fake_quantize_per_tensor_affine) == [4, 2]


def test_a_gradient_of_zeros_that_has_no_memory(device):
    inputs = leaves([torch.randn(4, 8, device=device), torch.ones(4, 1, device=device)])
    y = halquant.qat_symmetric_per_channel(*inputs)
    g, *gradients = autograd.grad(y.sgn().sum(), [y, *inputs])
    assert g._is_zerotensor()
    gradients += halquant.qat_symmetric_per_channel_backward(g, *inputs)
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("changed", ["x", "scale", "zero_point"])
def test_an_affine_input_may_change_before_the_backward_pass(changed, device):
    leaf = (torch.randn(4, 32, device=device) * 3).requires_grad_()

    def gradient(operator):
        inputs = {
            "x": leaf * 1,
            "scale": torch.full((4,), 0.25, device=device),
            "zero_point": torch.full((4,), 2, dtype=torch.int32, device=device),
        }
        y = operator(*inputs.values(), 0, -8, 7)
        inputs[changed].mul_(3)
        return autograd.grad(y.sum(), leaf)

    assert_same_bytes(
        gradient(halquant.fake_quantize_per_channel_affine),
        gradient(torch.fake_quantize_per_channel_affine),
    )


def test_so_may_a_scale_that_is_a_parameter():
    x = torch.nn.Parameter(torch.tensor([[0.5, 3.0]]))
    scale = torch.nn.Parameter(torch.tensor([0.25]))
    y = halquant.fake_quantize_per_channel_affine(x, scale, torch.zeros(1), 0, -8, 7)
    with torch.no_grad():
        scale.mul_(4)
    assert autograd.grad(y.sum(), x)[0].tolist() == [[1, 0]]


@pytest.mark.parametrize("changed", [0, 1])
def test_a_learned_input_may_not(changed):
    inputs = leaves([torch.randn(4, 8), torch.ones(4, 1)])
    y = halquant.qat_symmetric_per_channel(*inputs)
    with torch.no_grad():
        inputs[changed].mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
