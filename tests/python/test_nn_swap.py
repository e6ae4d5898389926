"""What a swap covers and keeps, and how it is undone."""

import copy
import pickle

import pytest
import torch
from nn_support import Experts, as_if_trained, every_scheme, layer_of, learned, same
from torch import nn
from torch.utils.checkpoint import checkpoint

from halquant.nn import (
    PerChannel,
    PerGroup,
    PerTensor,
    QATLinear,
    reset_quantizers,
    swap_layer,
    swap_linears,
    unswap_linears,
)


def mixed(scheme=None):
    model = nn.Sequential(nn.Linear(32, 64), Experts(True), nn.Linear(32, 64), Experts(False))
    if scheme is not None:
        assert swap_linears(model, scheme) == ["0", "1", "2", "3"]
    return model


def gradients(model, y):
    return torch.autograd.grad(y.square().sum(), list(model.parameters()))


@every_scheme
@pytest.mark.parametrize("is_transposed", [False, True])
def test_each_expert_is_rounded_and_learns_like_a_linear_layer(scheme, is_transposed, device):
    experts, x = Experts(is_transposed).to(device), torch.randn(5, 64, device=device)
    stack = experts.up.detach()
    layers = [layer_of(matrix, scheme) for matrix in (stack.mT if is_transposed else stack)]
    swap_layer(experts, scheme)
    expected = torch.stack([layer.weight for layer in layers])
    same(experts.up, expected.mT if is_transposed else expected)

    (experts(x).sum() + sum(layer(x) for layer in layers).sum()).backward()
    expected = torch.cat([layer.scale.grad for layer in layers])
    torch.testing.assert_close(experts.for_up_quantizer.relative_scale.grad, expected)


def test_a_stack_is_rounded_once_in_a_forward_pass():
    experts, calls = Experts(False), []
    swap_layer(experts, PerChannel())
    experts.for_up_quantizer.register_forward_hook(lambda *_: calls.append(1))
    experts(torch.ones(64))
    assert len(calls) == 1
    with pytest.raises(RuntimeError):
        experts(torch.ones(5))
    nn.init.zeros_(experts.up)
    assert not experts(torch.ones(64)).any()


def test_experts_of_an_unknown_layout_are_refused():
    model = mixed()
    del model[1].is_transposed
    with pytest.raises(ValueError, match="1: the layout of Experts is unknown; set its attribute"):
        swap_linears(model, PerChannel())


def test_swap_keeps_what_is_shared():
    shared, embedding, head = nn.Linear(8, 8, bias=False), nn.Embedding(5, 8), nn.Linear(8, 5)
    head.weight = embedding.weight
    model = nn.Sequential(embedding, nn.Sequential(shared, shared), head).eval()
    assert swap_linears(model, PerChannel()) == ["1.0", "1.1", "2"]
    assert type(head) is QATLinear
    assert head.float_weight() is embedding.weight
    assert model[1][0] is model[1][1] is shared
    assert not any(module.training for module in model.modules())

    tokens = torch.arange(5)
    expected = as_if_trained(model)(tokens)
    assert unswap_linears(model) == ["1.0", "1.1", "2"]
    same(model(tokens), expected)


def test_hooks_are_kept():
    model, seen = nn.Sequential(nn.Linear(8, 8)), []
    handle = model[0].register_forward_pre_hook(lambda *_: seen.append("before"))
    model[0].register_forward_hook(lambda *_: seen.append("after"), with_kwargs=True)
    model[0].register_full_backward_hook(lambda *_: seen.append("backward"))
    model[0].weight.register_hook(lambda _: seen.append("weight"))
    made = QATLinear.from_linear(model[0], PerChannel())
    swap_linears(model, PerChannel())
    for layer in (made, model):
        seen.clear()
        layer(torch.ones(8, requires_grad=True)).sum().backward()
        assert sorted(seen) == ["after", "backward", "before", "weight"]
    handle.remove()
    model(torch.ones(8))
    assert seen.count("before") == 1


@every_scheme
def test_a_frozen_layer_stays_frozen(scheme):
    model = mixed()
    model[:3].requires_grad_(False)
    swap_linears(model, scheme)
    reset_quantizers(model)
    assert {name[0] for name, p in model.named_parameters() if p.requires_grad} == {"3"}
    assert all(parameter.requires_grad for parameter in learned(model[3]))


def test_swap_leaves_out_subclasses_and_what_is_not_included():
    layers = {"a": nn.Linear(8, 32), "b": nn.Linear(8, 8), "c": nn.MultiheadAttention(8, 2)}
    model = nn.ModuleDict(layers)
    assert swap_linears(model, PerTensor(), include=lambda name, _: name != "a") == ["b"]
    assert type(model["a"]) is nn.Linear


def test_a_rule_for_linear_layers_sees_each_matrix_of_a_stack():
    for rule in (
        lambda _, layer: layer.in_features == 64,
        lambda _, layer: layer.weight.shape == (32, 64),
    ):
        assert swap_linears(mixed(), PerTensor(), include=rule) == ["1", "3"]
    model = mixed()
    model[1].down = nn.Parameter(torch.ones(3, 32, 64))
    assert swap_linears(model, PerTensor(), include=lambda _, one: one.in_features == 64) == ["3"]
    with pytest.raises(AttributeError, match="in_fetures"):
        swap_linears(mixed(), PerTensor(), include=lambda _, layer: layer.in_fetures)


def test_attention_is_reported_and_can_be_swapped_by_itself():
    attention, x = nn.MultiheadAttention(8, 2), torch.randn(3, 8)
    with pytest.warns(UserWarning, match="80% .* most of them in MultiheadAttention"):
        swap_linears(nn.ModuleList([attention, nn.Linear(8, 8)]), PerTensor())
    plain = copy.deepcopy(attention)
    for weight in (*plain.in_proj_weight.data.chunk(3), plain.out_proj.weight.data):
        weight.copy_(layer_of(weight, PerTensor(4)).weight.data)
    swap_layer(attention, PerTensor(4))
    swap_layer(attention.out_proj, PerTensor(4))
    same(attention(x, x, x), plain(x, x, x))


def test_swapping_nothing_is_an_error():
    with pytest.raises(ValueError, match="has no Linear"):
        swap_linears(nn.Sequential(nn.Conv1d(2, 2, 1)), PerTensor())
    with pytest.raises(ValueError, match="include chose none of 4 layers, such as '0'"):
        swap_linears(mixed(), PerTensor(), include=lambda *_: False)
    with pytest.raises(ValueError, match="swapped already"):
        swap_linears(mixed(PerTensor()), PerTensor())
    for function in (unswap_linears, reset_quantizers):
        with pytest.raises(ValueError, match="no swapped layer"):
            function(mixed())


def test_a_failed_swap_names_the_layer_and_changes_nothing():
    model = nn.Sequential(nn.Linear(128, 100), nn.Linear(100, 4))
    with pytest.raises(ValueError, match="1: group_size is 128; it must divide in_features, 100"):
        swap_linears(model, PerGroup())
    assert type(model[0]) is nn.Linear
    assert len(model.state_dict()) == 4


@every_scheme
def test_unswap_leaves_plain_layers_that_compute_the_same(scheme, device):
    model, x = as_if_trained(mixed(scheme)).to(device), torch.randn(5, 32, device=device)
    expected = model(x)
    unswap_linears(model)
    assert [type(layer) for layer in model] == [type(layer) for layer in mixed()]
    assert model.state_dict().keys() == mixed().state_dict().keys()
    same(model(x), expected)


@every_scheme
@pytest.mark.parametrize("assign", [False, True])
def test_swapped_on_the_meta_device_and_loaded_later(scheme, assign, device):
    def late():
        with torch.device("meta"):
            model = mixed(scheme)
            assert model(torch.ones(5, 32)).shape == (5, 32)
        return model if assign else model.to_empty(device=device)

    direct, model, x = mixed().to(device), late(), torch.randn(5, 32, device=device)
    model.load_state_dict(direct.state_dict(), strict=False, assign=assign)
    parameters = list(model.to(device).parameters())  # An optimizer may take them now.
    for use in (model, lambda x: x @ model[0].weight.T):
        with pytest.raises(RuntimeError, match="scales are not fitted"):
            use(x)
    reset_quantizers(model)
    assert list(map(id, parameters)) == list(map(id, model.parameters()))
    swap_linears(direct, scheme)
    same(gradients(model, model(x)), gradients(direct, direct(x)))

    model = late()
    model.load_state_dict(as_if_trained(direct).state_dict(), assign=assign)
    same(model(x), direct(x))


@every_scheme
def test_made_on_the_meta_device_and_initialised_later(scheme):
    late = QATLinear(128, 8, device="meta", scheme=scheme).to_empty(device="cpu")
    torch.manual_seed(1)
    late.reset_parameters()
    torch.manual_seed(1)
    same(late.state_dict(), QATLinear(128, 8, scheme=scheme).state_dict())


@every_scheme
def test_copies_are_equal_and_independent(scheme, device):
    model, x = as_if_trained(mixed(scheme)).to(device), torch.randn(5, 32, device=device)
    loaded = mixed(scheme).to(device)
    loaded.load_state_dict(model.state_dict())
    expected = model(x)
    twins = [loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    as_if_trained(model)
    for twin in twins:
        assert [type(layer) for layer in twin] == [type(layer) for layer in model]
        same(twin(x), expected)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_gradient_checkpointing(use_reentrant, device):
    model = as_if_trained(mixed(PerGroup(group_size=16))).to(device)
    x = torch.randn(5, 32, device=device, requires_grad=True)
    checkpoint(model, x, use_reentrant=use_reentrant).square().sum().backward()
    same([parameter.grad for parameter in model.parameters()], gradients(model, model(x)))


@pytest.mark.parametrize("scheme", [PerTensor(), PerGroup(group_size=16)], ids=repr)
def test_compiles_under_autocast(scheme, device):
    model, x = as_if_trained(mixed(scheme)).to(device), torch.randn(5, 32, device=device)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for _ in range(2):
        with torch.autocast(device, torch.bfloat16):
            ours, expected = compiled(x), model(x)
        assert expected.dtype == torch.bfloat16
        same(ours, expected)
        torch.testing.assert_close(
            gradients(model, ours), gradients(model, expected), rtol=0.05, atol=0.5
        )
        as_if_trained(model)


@pytest.mark.parametrize("strict", [False, True])
def test_exports(strict):
    model, x = as_if_trained(mixed(PerGroup(group_size=16))), torch.randn(5, 32)
    exported = torch.export.export(model, (x,), strict=strict)
    same(exported.module()(x), model(x))
    same(dict(exported.state_dict), dict(model.state_dict()))


@every_scheme
def test_a_symbolic_trace_shares_the_weights_and_scales(scheme):
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = mixed(scheme)

        def forward(self, x):
            return self.layers(x) @ self.layers[0].weight.T

    model, x = Reader(), torch.randn(5, 32)
    traced = torch.fx.symbolic_trace(model)
    for parameter in model.parameters():
        parameter.data.normal_()
    reset_quantizers(model)
    same(traced(x), model(x))
    same(gradients(model, traced(x)), gradients(model, model(x)))


def test_functional_calls_and_their_gradients():
    model, other = (as_if_trained(mixed(PerGroup(group_size=16))) for _ in range(2))
    x = torch.randn(5, 32)
    before = model(x)

    def loss(parameters):
        state = parameters, dict(other.named_buffers())
        return torch.func.functional_call(model, state, x).square().sum()

    found = torch.func.grad(loss)(dict(other.named_parameters()))
    same(tuple(found.values()), gradients(other, other(x)))
    same(model(x), before)
