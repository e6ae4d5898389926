"""`out=` follows the rules of PyTorch's own."""

import pytest
import torch
from support import assert_same_bytes
from torch.autograd import forward_ad

import halquant


@pytest.fixture
def x():
    return torch.randn(4, 8)


@pytest.fixture
def out(x):
    return list(halquant.quantize(x * 2 + 1))


def leaf(tensor):
    return tensor.requires_grad_()


def intermediate(tensor):
    return leaf(tensor).clone()


def view(tensor):
    return intermediate(tensor)[:]


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize("kind", [leaf, intermediate, view])
@pytest.mark.parametrize("compiles", [False, True])
def test_an_output_must_not_require_grad(x, out, which, kind, compiles):
    out[which] = kind(out[which])
    before = tuple(tensor.detach().clone() for tensor in out)
    function = halquant.quantize
    with pytest.raises(RuntimeError, match=f"{['codes', 'scales'][which]} requires grad"):
        (torch.compile(function, backend="aot_eager") if compiles else function)(x, out=out)
    assert_same_bytes(tuple(out), before)


def test_but_under_no_grad(x, out):
    leaf(out[1])
    with torch.no_grad():
        assert_same_bytes(halquant.quantize(x, out=out), halquant.quantize(x))


def test_the_input_may(x, out):
    assert_same_bytes(halquant.quantize(leaf(x), out=out), halquant.quantize(x))
    assert not out[1].requires_grad


def test_an_output_must_not_have_a_tangent(x, out):
    before = out[1].clone()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="has no derivative"):
        halquant.quantize(x, out=(out[0], forward_ad.make_dual(out[1], before)))
    assert_same_bytes(out[1], before)


@pytest.mark.parametrize("which", [0, 1])
def test_under_grad(x, out, which):
    def function(x, scales):
        return halquant.quantize(x, out=(out[0].clone(), scales * 1))[1].sum()

    with pytest.raises(RuntimeError, match=["has no derivative", "scales requires grad"][which]):
        torch.func.grad(function, which)(x, out[1])


def test_autograd_notices_a_write(x, out):
    loss = (torch.ones(4, requires_grad=True) * out[1]).sum()
    halquant.quantize(x, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(x):
    with torch.inference_mode():
        out = halquant.quantize(x * 2)
        halquant.quantize(x, out=out)
    assert_same_bytes(out, halquant.quantize(x))
