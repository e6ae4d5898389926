"""The arithmetic of the QAT layers, and how their scales learn."""

import re

import plain_pytorch
import pytest
import torch
from nn_support import as_if_trained, every_scheme, layer_of, learned, same
from torch import nn

from halquant.nn import PerChannel, PerGroup, PerTensor, QATLinear, swap_layer, swap_linears

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def plain_weight(layer):
    scheme, weight = layer.scheme, layer.float_weight()
    if isinstance(scheme, PerGroup):
        return plain_pytorch.qat_asymmetric_per_group(
            weight, layer.scale, layer.offset, scheme.group_size, scheme.bits, eps=0
        )
    half = 2 ** (scheme.bits - 1)
    return plain_pytorch.qat_symmetric_per_channel(weight, layer.scale, 0, -half, half - 1)


def imitate(layer, optimizer, steps):
    """Trains toward the layer's own float output, and returns the losses."""
    weight = layer.float_weight().detach().clone()
    x = torch.randn(128, weight.shape[1], generator=torch.Generator().manual_seed(1)).to(weight)
    target, losses = (x @ weight.T).float(), []
    for _ in range(steps):
        loss = nn.functional.mse_loss(layer(x).float(), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@every_scheme
def test_output_and_gradients_are_autograds(scheme, device):
    layer = as_if_trained(QATLinear(128, 24, device=device, scheme=scheme))
    layer.scale.data *= 0.71  # So that some weights are clipped.
    x, g = torch.randn(5, 128, device=device), torch.randn(5, 24, device=device)
    ours, plain = layer(x), nn.functional.linear(x, plain_weight(layer), layer.bias)
    assert torch.equal(ours, plain)
    parameters = list(layer.parameters())
    assert len(parameters) == (4 if isinstance(scheme, PerGroup) else 3)
    gradients = [torch.autograd.grad(y, parameters, g) for y in (ours, plain)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("bits", range(2, 9))
def test_starts_with_the_finest_step_that_clips_nothing(bits, dtype, device):
    spread = torch.logspace(-3, 2, 48).unsqueeze(1)
    weight = ((torch.randn(48, 256) + torch.randn(48, 1) * 20) * spread).to(device, dtype)
    grouped = PerGroup(bits, group_size=8), PerGroup(bits, group_size=32, clip_val=0.6)
    for scheme in (PerTensor(bits), PerChannel(bits), *grouped):
        layer = layer_of(weight, scheme)
        layer.quantized_weight().sum().backward()
        assert (layer.weight.grad == 1).all(), scheme  # A clipped weight gets no gradient.

        blocks = weight.float().view(len(layer.scale), -1)
        reach = (blocks - (0 if layer.offset is None else layer.offset)).abs().amax(1, keepdim=True)
        levels = (2 ** (bits - 1) - 1) * getattr(scheme, "clip_val", 1)
        is_flat = blocks.amin(1) == blocks.amax(1)
        assert (reach / layer.scale >= levels * 0.999)[~is_flat].all(), scheme


@every_scheme
@pytest.mark.parametrize("power", [-100, -40, -13, 30])
def test_the_magnitude_of_the_weights_does_not_matter(scheme, power, device):
    weight = torch.randn(16, 64, device=device)
    weight[3] = 0
    expected = layer_of(weight, scheme).quantized_weight() * 2.0**power
    same(layer_of(weight * 2.0**power, scheme).quantized_weight(), expected)


@every_scheme
def test_a_layer_of_zeros_is_exact_and_learns(scheme):
    layer = layer_of(torch.zeros(8, 64), scheme)
    assert not layer.weight.any()
    x, optimizer = torch.randn(256, 64), torch.optim.AdamW(layer.parameters(), 2e-3)
    target = x @ torch.empty(64, 8).uniform_(-0.1, 0.1)
    for _ in range(80):
        loss = nn.functional.mse_loss(layer(x), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.3 * target.square().mean()


@pytest.mark.parametrize("scheme", [PerTensor(), PerChannel(), PerGroup()], ids=repr)
@pytest.mark.parametrize(
    ("kind", "rate"), [(torch.optim.AdamW, 1e-3), (torch.optim.AdamW, 1e-4), (torch.optim.SGD, 0.1)]
)
def test_no_scale_dies(scheme, kind, rate):
    weight = torch.randn(64, 256) * 0.04
    layer, fixed = layer_of(weight, scheme), layer_of(weight, scheme)
    fixed.quantizer.requires_grad_(False)
    losses = [imitate(one, kind(one.parameters(), rate), 200)[-20:] for one in (layer, fixed)]
    ratio = layer.scale / fixed.scale
    assert ratio.min() > 0.8 and ratio.max() < 1.25 and (ratio != 1).any()
    assert sum(losses[0]) < 1.25 * sum(losses[1])


@pytest.mark.parametrize("step", [-1e6, -200.0, 200.0, 1e6])
def test_a_scale_survives_any_step(step):
    layer = layer_of(torch.randn(4, 32) * 1e-3, PerChannel())
    layer.quantizer.relative_scale.data.fill_(step)
    layer(torch.randn(3, 32)).sum().backward()
    for values in (layer.scale, layer.quantizer.relative_scale.grad.abs()):
        assert values.isfinite().all() and (values > 0).all()


@pytest.mark.parametrize("deviation", [1e-3, 1.0, 1e3])
def test_a_step_moves_the_levels_in_proportion(deviation):
    layer = layer_of(torch.randn(8, 64) * deviation, PerGroup(group_size=32))
    layer.scale.data /= 2  # Only clipped weights give an offset a gradient.
    scale, offset = layer.scale.clone(), layer.offset.clone()
    (layer(torch.randn(16, 64)) / deviation).square().sum().backward()
    torch.optim.Adam(learned(layer), 1e-3).step()
    for move in (layer.scale / scale - 1, (layer.offset - offset) / (8 * scale)):
        torch.testing.assert_close(move.abs(), torch.full_like(move, 1e-3), rtol=0.01, atol=0)


def test_weight_decay_pulls_toward_the_fit_and_not_toward_zero():
    layer = layer_of(torch.randn(8, 64) + 3, PerGroup(group_size=32))
    fitted = layer.scale.clone(), layer.offset.clone()
    optimizer = torch.optim.AdamW(learned(as_if_trained(layer)), lr=1, weight_decay=0.5)
    for _ in range(40):
        (layer(torch.ones(64)).sum() * 0).backward()
        optimizer.step()
    torch.testing.assert_close((layer.scale, layer.offset), fitted)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_scales_learn_in_16_bits_as_in_32(dtype, device):
    weight, moves = (torch.randn(64, 256, device=device) * 0.04).to(dtype), []
    for layer in (layer_of(weight.float(), PerGroup()), layer_of(weight, PerGroup())):
        before = layer.scale.clone()
        imitate(layer, torch.optim.AdamW(learned(layer), 2e-5), 100)
        moves.append((layer.scale / before - 1).flatten())
    assert (moves[1] != 0).all()
    assert (moves[1] - moves[0]).norm() < 0.25 * moves[0].norm()


@every_scheme
@pytest.mark.parametrize(
    "cast", [nn.Module.half, nn.Module.bfloat16, lambda model: model.type(torch.bfloat16)]
)
def test_a_cast_of_the_model_leaves_the_scales_alone(scheme, cast, device):
    model = nn.Sequential(as_if_trained(QATLinear(64, 8, scheme=scheme)))
    model(torch.randn(64)).sum().backward()
    before = {name: value.clone() for name, value in model[0].quantizer.state_dict().items()}
    scale = model[0].scale.clone()
    cast(model).to(device)
    assert model[0].weight.dtype.itemsize == 2
    same({name: value.cpu() for name, value in model[0].quantizer.state_dict().items()}, before)
    same(model[0].scale.cpu(), scale)
    assert {parameter.grad.dtype for parameter in learned(model)} == {torch.float32}


@every_scheme
def test_every_device_rounds_to_the_same_weights(scheme, device):
    layer = as_if_trained(QATLinear(512, 256, scheme=scheme))
    expected = plain_weight(layer)
    same(layer.to(device).quantized_weight().cpu(), expected)


@every_scheme
def test_a_layer_without_outputs(scheme):
    assert layer_of(torch.ones(0, 64), scheme)(torch.ones(2, 64)).shape == (2, 0)


def swap_one(layer):
    swap_linears(nn.Sequential(layer), PerTensor())


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: PerTensor(1), ValueError, "bits is 1;"),
        (lambda: PerGroup(4.0), TypeError, "bits has type float;"),
        (lambda: PerChannel(eps=0), ValueError, "eps is 0;"),
        (lambda: PerGroup(group_size=0), ValueError, "group_size is 0;"),
        (lambda: PerGroup(clip_val=-1), ValueError, "clip_val is -1;"),
        (lambda: QATLinear(4, 4, scheme=PerGroup), TypeError, "scheme is <class"),
        (lambda: swap_linears(nn.Linear(4, 4), PerTensor()), TypeError, "itself a Linear"),
        (lambda: swap_one(nn.Linear(4, 4).double()), TypeError, "0: weight is torch.float64;"),
        (lambda: swap_layer(nn.LazyLinear(4), PerTensor()), ValueError, "no shape yet"),
        (lambda: swap_layer(nn.ReLU(), PerTensor()), TypeError, "layer has type ReLU;"),
        (lambda: swap_one(nn.utils.spectral_norm(nn.Linear(4, 4))), ValueError, "no parameter"),
    ],
)
def test_refusal(make, kind, message):
    with pytest.raises(kind, match=re.escape(message)):
        make()
