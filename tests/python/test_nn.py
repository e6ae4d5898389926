import copy
import re

import plain_pytorch
import pytest
import torch
from torch import nn

from halquant.nn import PerChannel, PerGroup, PerTensor, QATLinear, swap_linears

every_scheme = pytest.mark.parametrize(
    "scheme",
    [PerTensor(4), PerChannel(3), PerGroup(2, group_size=32), PerGroup(8, group_size=64)],
    ids=repr,
)


def plain_weight(layer):
    scheme = layer.scheme
    if isinstance(scheme, PerGroup):
        return plain_pytorch.qat_asymmetric_per_group(
            layer.weight, layer.scale, layer.offset, scheme.group_size, scheme.bits
        )
    half = 2 ** (scheme.bits - 1)
    return plain_pytorch.qat_symmetric_per_channel(layer.weight, layer.scale, 1e-4, -half, half - 1)


@every_scheme
def test_output_and_gradients_are_autograds(scheme, device):
    layer = QATLinear(128, 24, device=device, scheme=scheme)
    layer.scale.data *= 0.71  # So that some weights are clipped.
    x, g = torch.randn(5, 128, device=device), torch.randn(5, 24, device=device)
    ours, plain = layer(x), nn.functional.linear(x, plain_weight(layer), layer.bias)
    assert torch.equal(ours, plain)
    parameters = list(layer.parameters())
    assert len(parameters) == (4 if isinstance(scheme, PerGroup) else 3)
    gradients = [torch.autograd.grad(y, parameters, g) for y in (ours, plain)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=2e-3)


@every_scheme
def test_starts_with_the_finest_step_that_clips_nothing(scheme):
    linear = nn.Linear(128, 24)
    linear.weight.data.normal_(0.3, 1.0)
    layer = QATLinear.from_linear(linear, scheme)
    errors = (layer.quantized_weight() - linear.weight).view(len(layer.scale), -1)
    assert (errors.abs() <= layer.scale * 0.5001).all()
    blocks = linear.weight.view(len(layer.scale), -1)
    centred = blocks if layer.offset is None else blocks - layer.offset
    reach = centred.abs().amax(1, keepdim=True) / layer.scale
    assert (reach >= (2 ** (scheme.bits - 1) - 1) * 0.997).all()


@every_scheme
def test_zero_weights_leave_the_scales_learnable(scheme):
    linear = nn.Linear(128, 4, dtype=torch.bfloat16)
    nn.init.zeros_(linear.weight)
    layer = QATLinear.from_linear(linear, scheme)
    assert layer.scale.dtype == torch.bfloat16
    assert (layer.scale.float() > scheme.eps).all()


@every_scheme
def test_made_on_the_meta_device_and_initialised_later(scheme):
    late = QATLinear(128, 8, device="meta", scheme=scheme).to_empty(device="cpu")
    torch.manual_seed(1)
    late.reset_parameters()
    torch.manual_seed(1)
    direct = QATLinear(128, 8, scheme=scheme)
    torch.testing.assert_close(late.state_dict(), direct.state_dict(), rtol=0, atol=0)


@every_scheme
def test_copies_checkpoints_autocast_and_compiles(scheme, device):
    layer, other = (QATLinear(128, 8, device=device, scheme=scheme) for _ in range(2))
    other.load_state_dict(layer.state_dict())
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    x = torch.randn(3, 128, device=device)
    with torch.autocast(device, torch.bfloat16):
        expected = layer(x)
        assert expected.dtype == torch.bfloat16
        for twin in (other, copy.deepcopy(layer), compiled):
            assert torch.equal(twin(x), expected)


def test_swap_keeps_what_is_shared():
    shared, embedding, head = nn.Linear(8, 8, bias=False), nn.Embedding(5, 8), nn.Linear(8, 5)
    head.weight = embedding.weight
    model = nn.Sequential(embedding, nn.Sequential(shared, shared), head).eval()
    assert swap_linears(model, PerChannel()) == ["1.0", "1.1", "2"]
    assert isinstance(model[2], QATLinear)
    assert model[2].weight is embedding.weight
    assert model[1][0] is model[1][1]
    assert model[1][0].bias is None
    assert not model[2].training
    assert swap_linears(model, PerChannel()) == []


def test_swap_leaves_out_subclasses_and_what_is_not_included():
    layers = {"a": nn.Linear(8, 8), "b": nn.Linear(8, 8), "c": nn.MultiheadAttention(8, 2)}
    model = nn.ModuleDict(layers)
    assert swap_linears(model, PerTensor(), include=lambda name, _: name != "a") == ["b"]
    assert model["a"] is layers["a"]


def test_a_failed_swap_names_the_layer_and_changes_nothing():
    model = nn.Sequential(nn.Linear(128, 100), nn.Linear(100, 4))
    with pytest.raises(ValueError, match="1: group_size is 128; it must divide in_features, 100"):
        swap_linears(model, PerGroup())
    assert type(model[0]) is nn.Linear


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: PerTensor(1), ValueError, "bits is 1;"),
        (lambda: PerGroup(4.0), TypeError, "bits has type float;"),
        (lambda: PerChannel(eps=0), ValueError, "eps is 0;"),
        (lambda: PerGroup(group_size=0), ValueError, "group_size is 0;"),
        (lambda: PerGroup(clip_val=-1), ValueError, "clip_val is -1;"),
        (lambda: QATLinear(4, 4, scheme="int4"), TypeError, "scheme is 'int4';"),
        (lambda: swap_linears(nn.Linear(4, 4), PerTensor()), TypeError, "itself a Linear"),
    ],
)
def test_refusal(make, kind, message):
    with pytest.raises(kind, match=re.escape(message)):
        make()
