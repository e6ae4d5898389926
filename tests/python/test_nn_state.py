"""State dicts: their keys, what is refused, and those of version 0.1."""

import re
from pathlib import Path

import pytest
import torch
from nn_support import Experts, as_if_trained, every_scheme, learned, same
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import halquant.nn
from halquant.nn import PerChannel, PerGroup, QATLinear, swap_linears

OLD = Path(__file__).with_name("nn_0_1")
OLD_CASES = torch.load(OLD / "state_dicts.pt")


def model_of(scheme, **options):
    return nn.Sequential(QATLinear(32, 6, scheme=scheme, **options))


@every_scheme
def test_the_keys(scheme):
    ours = model_of(scheme).state_dict().keys() - {"0.weight", "0.bias"}
    assert len(ours) == (5 if isinstance(scheme, PerGroup) else 3)
    for key in ours:
        assert key.startswith("0.quantizer.")  # By this the converter knows a QAT checkpoint.
        assert not re.search(r"\.(scale|weight)", key)  # transformers renames these.


def test_the_keys_of_a_stack():
    model = nn.Sequential(Experts(False))
    swap_linears(model, PerChannel())
    assert [key for key in model.state_dict() if key.startswith("0.up")] == ["0.up"]
    assert any(key.endswith("quantizer.fitted_scale") for key in model.state_dict())


@pytest.mark.parametrize("other", [PerGroup(3, group_size=32), PerChannel(4)], ids=repr)
def test_the_state_of_another_scheme_is_refused(other):
    model = model_of(PerGroup(4, group_size=32))
    with pytest.raises(RuntimeError, match=re.escape(f"0.quantizer was saved with {other}")):
        model.load_state_dict(model_of(other).state_dict(), strict=False)


def test_a_state_dict_that_was_cast_leaves_the_scales_in_float32():
    model = model_of(PerGroup(group_size=16))
    state = {name: value.bfloat16() for name, value in as_if_trained(model).state_dict().items()}
    model.load_state_dict(state, assign=True)
    assert model[0].weight.dtype == torch.bfloat16
    assert {parameter.dtype for parameter in learned(model)} == {torch.float32}


@every_scheme
def test_an_average_of_states_loads(scheme):
    model = as_if_trained(model_of(scheme))
    moving = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True)
    for _ in range(3):
        moving.update_parameters(model)
    mean = {name: sum([value / 7] * 7) for name, value in model.state_dict().items()}
    for state in (moving.module.state_dict(), mean):
        loaded = model_of(scheme)
        loaded.load_state_dict(state)
        torch.testing.assert_close(loaded[0].scale, model[0].scale)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(("name", "options", "state", "rounded"), OLD_CASES)
def test_an_old_state_dict_gives_the_same_bits(name, options, state, rounded, assign, device):
    scheme = getattr(halquant.nn, name)(**options)
    model = as_if_trained(
        model_of(scheme, dtype=rounded.dtype, device="meta" if assign else device)
    )
    model.load_state_dict(state, assign=assign)
    assert "0.scale" in state
    again = model_of(scheme, dtype=rounded.dtype, device=device)
    again.load_state_dict(model.state_dict())
    for [layer] in (model.to(device), again):
        same(layer.quantized_weight().cpu().view(torch.uint8), rounded.view(torch.uint8))
        same(layer.float_weight().cpu(), state["0.weight"])
        same(layer.bias.cpu(), state["0.bias"])

    again(torch.randn(4, 32).to(device, rounded.dtype)).float().square().sum().backward()
    assert (again[0].scale.grad != 0).all()  # Also those that had died.


@pytest.mark.parametrize("scheme", [PerChannel(), PerGroup(group_size=8)], ids=repr)
def test_an_old_state_dict_of_another_scheme_is_refused(scheme):
    state = next(case[2] for case in OLD_CASES if case[1] == {"group_size": 16})
    with pytest.raises(RuntimeError, match="'0' was saved with"):
        model_of(scheme).load_state_dict(state, strict=False)


def test_an_old_state_dict_of_a_model_with_layers_that_were_not_swapped_then():
    name, options, state, rounded = OLD_CASES[0]
    model = nn.Sequential(nn.Linear(32, 6), Experts(False))
    scheme = getattr(halquant.nn, name)(**options)
    swap_linears(model, scheme, include=lambda name, layer: type(layer) is torch.nn.Linear)
    model.load_state_dict(state | {"1.up": torch.ones(3, 32, 64)})
    same((model[0].weight, model[1].up), (rounded, torch.ones(3, 32, 64)))


def test_an_old_pickled_model():
    model, rounded = torch.load(OLD / "whole_model.pt", weights_only=False)
    same(model[0].quantized_weight(), rounded)
    assert model.state_dict().keys() == model_of(model[0].scheme).state_dict().keys()
