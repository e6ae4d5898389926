"""train_in_fp8(). A CPU emulates the products from the same codes as a GPU multiplies."""

import copy
import pickle
import subprocess

import formulas
import pytest
import torch
from safetensors.torch import load_file
from support import Recorder, assert_same_bytes
from torch import nn
from torch.utils.checkpoint import checkpoint

import halquant
from halquant.nn import FP8Linear, swap_linears, train_in_fp8

# The block and format of the input, the weight and the gradient.
CASTS = {
    "block": [((1, 128), "e4m3"), ((128, 128), "e4m3"), ((1, 128), "e4m3")],
    "row": [("row", "e4m3")] * 3,
    "tensor": [("tensor", "e4m3"), ("tensor", "e4m3"), ("tensor", "e5m2")],
}
every_recipe = pytest.mark.parametrize("recipe", CASTS)


@pytest.fixture
def device(device):
    if device == "cuda" and torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("no Hopper GPU")
    return device


def uneven(rows, columns, device, dtype=torch.bfloat16):
    """Its rows and columns differ in size, so that a scale in the wrong place would show."""
    sizes = 4 ** torch.randn(rows, 1).clamp(-1, 1) * 4 ** torch.linspace(-1, 1, columns)
    return (torch.randn(rows, columns) * sizes).to(device, dtype)


def layer_of(recipe, device, dtype=torch.bfloat16, bias=False):
    layer = nn.Linear(272, 400, bias, device, dtype)
    layer.weight.data = uneven(400, 272, device, dtype) / 16
    train_in_fp8(layer, recipe)
    return layer


def passes(function, layer, x, g):
    x = x.detach().requires_grad_()
    y = function(x)
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], g.to(y.dtype))


def assert_near(result, expected, tolerance):
    assert result.shape == expected.shape
    assert (result.cpu().double() - expected).norm() <= tolerance * expected.norm()


@every_recipe
@pytest.mark.parametrize("tokens", [1, 131, 256])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_the_three_products_are_those_of_the_codes(recipe, tokens, dtype, device):
    def rounded(tensor, which):
        block, format = CASTS[recipe][which]
        rule = "divide" if (recipe, which) == ("row", 1) else "multiply"
        quantized = formulas.quantize(tensor.detach().cpu().contiguous(), format, block, rule)
        return formulas.dequantize(*quantized, block, torch.float64)

    layer = layer_of(recipe, device, dtype)
    x, w, g = uneven(tokens, 272, device, dtype), layer.weight, uneven(tokens, 400, device, dtype)
    results = passes(layer, layer, x, g)
    expected = (
        rounded(x, 0) @ rounded(w, 1).T,
        rounded(g, 2) @ rounded(w.T, 1).T,
        rounded(g.T, 2) @ rounded(x.T, 0).T,
    )
    for result, wanted in zip(results, expected, strict=True):
        assert result.dtype == dtype
        assert_near(result, wanted, 2**-8)


@every_recipe
def test_it_is_near_the_plain_layer_under_autocast(recipe, device):
    layer = layer_of(recipe, device, torch.float32, bias=True)
    x, g = (uneven(150, n, device, torch.float32).view(3, 50, n) for n in (272, 400))
    with torch.autocast(device, torch.bfloat16):
        results = passes(layer, layer, x, g)
    assert [one.dtype for one in results] == [torch.bfloat16, *[torch.float32] * 3]
    expected = passes(lambda x: nn.Linear.forward(layer, x), layer, x, g)
    for result, wanted in zip(results, expected, strict=True):
        assert_near(result, wanted.cpu().double(), 0.08)


@every_recipe
def test_it_saves_only_codes_and_reads_each_tensor_in_one_call(recipe, device):
    layer, saved = layer_of(recipe, device), []
    x, g = uneven(256, 272, device), uneven(256, 400, device)
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t)
    with hooks, Recorder() as recorder:
        passes(layer, layer, x, g)
    assert sum(one.nbytes for one in saved) < 1.05 * (x.numel() + layer.weight.numel())
    casts = [str(name) for name, _ in recorder.calls if str(name).startswith("halquant.quantize")]
    assert casts == ["halquant.quantize_with_transpose.default"] * 3


@every_recipe
def test_a_gradient_is_the_same_when_the_other_is_not_wanted(recipe, device):
    layer, x, g = layer_of(recipe, device), uneven(70, 272, device), uneven(70, 400, device)
    y, dx, dw = passes(layer, layer, x, g)
    assert_same_bytes(torch.autograd.grad(layer(x), layer.weight, g), dw)
    with torch.no_grad():
        assert_same_bytes(layer(x), y)
    layer.requires_grad_(False)
    assert_same_bytes(torch.autograd.grad(layer(x.requires_grad_()), x, g), dx)


@every_recipe
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_equal_gradients(recipe, reentrant, device):
    layer, x, g = layer_of(recipe, device), uneven(70, 272, device), uneven(70, 400, device)
    expected = passes(layer, layer, x, g)
    y = checkpoint(layer, x.requires_grad_(), use_reentrant=reentrant)
    y.backward(g)
    assert_same_bytes((y, x.grad, layer.weight.grad), expected)


@every_recipe
def test_it_compiles_whole_for_any_number_of_tokens(recipe, device):
    layer = layer_of(recipe, device)
    compiled = torch.compile(
        layer, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    for tokens in (128, 70, 200, 384):
        x, g = uneven(tokens, 272, device), uneven(tokens, 400, device)
        assert_same_bytes(passes(compiled, layer, x, g), passes(layer, layer, x, g))


def test_odd_inputs(device):
    layer = layer_of("block", device, bias=True)
    for shape in [(272,), (0, 272), (2, 0, 272)]:
        x = torch.ones(shape, device=device, dtype=torch.bfloat16)
        y = layer(x)
        y.relu_().sum().backward()  # That gradient has no strides.
        assert y.shape == (*shape[:-1], 400)
    assert layer.weight.grad.isfinite().all()
    with pytest.raises(ValueError, match="input has 128 features; the layer takes 272"):
        layer(x.new_ones(2, 128))


def test_a_result_may_be_changed_in_place(device):
    layer, x = layer_of("row", device), uneven(16, 272, device)
    g = uneven(16, 400, device)
    in_place = passes(lambda x: layer(x).relu_(), layer, x, g)
    assert_same_bytes(in_place, passes(lambda x: layer(x).relu(), layer, x, g))


@pytest.mark.parametrize(("recipe", "scheme"), [("block", "fp8-block"), ("row", "fp8-row")])
def test_the_weights_codes_are_the_converters(recipe, scheme, tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_hidden_layers": 1,
        "vocab_size": 128,
    }
    model = LlamaForCausalLM(LlamaConfig(**sizes)).bfloat16()
    train_in_fp8(model.model, recipe)
    model.save_pretrained(tmp_path / "trained")
    program = halquant.__path__[0] + "/_command/halquant"
    command = [program, "quantize", tmp_path / "trained", tmp_path / "out", "--scheme", scheme]
    subprocess.run(command, check=True, capture_output=True)

    name = "model.layers.0.mlp.down_proj"
    with Recorder() as recorder:
        model.get_submodule(name)(uneven(16, 256, "cpu"))
    [(_, _, codes, scales, *_)] = (call for op, call in recorder.calls if "product" in str(op))
    stored = load_file(tmp_path / "out/model.safetensors")
    [stored_scales] = (
        value for key, value in stored.items() if key.startswith(f"{name}.weight_scale")
    )
    assert_same_bytes(codes, stored[f"{name}.weight"])
    assert torch.equal(scales[:, : stored_scales.shape[1]], stored_scales)


def test_the_model_keeps_its_state_hooks_and_pickles():
    model = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 128))
    before, calls = copy.deepcopy(model.state_dict()), []
    hook = model[0].register_forward_hook(lambda *_: calls.append(1))
    assert train_in_fp8(model, include=lambda name, _: name == "0") == (["0"], {})
    assert [type(one) for one in model] == [FP8Linear, nn.ReLU, nn.Linear]
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    y = model(x := torch.randn(4, 128))
    assert calls == [1]
    hook.remove()
    assert_same_bytes(pickle.loads(pickle.dumps(model))(x), y)


def test_a_layer_that_accelerate_has_wrapped_runs_in_fp8():
    from accelerate.hooks import ModelHook, add_hook_to_module

    layer, x = nn.Linear(128, 128), torch.randn(4, 128)
    train_in_fp8(bare := copy.deepcopy(layer))
    train_in_fp8(add_hook_to_module(layer, ModelHook()))
    assert_same_bytes(layer(x), bare(x))


def test_layers_that_the_products_cannot_take_are_reported():
    rounded = nn.Sequential(nn.Linear(128, 128))
    swap_linears(rounded, "int4")
    model = nn.Sequential(nn.Linear(128, 128), nn.Linear(128, 40), rounded)
    with pytest.warns(UserWarning, match="2 of 3 layers stay as they are. 1: its sizes, 128 to 40"):
        report = train_in_fp8(model)
    assert report.converted == ["0"]
    assert "QATLinear" in report.kept["2.0"]
    assert type(model[1]) is nn.Linear
    assert train_in_fp8(model[0], "row").converted == [""]
    assert model[0].recipe == "row"
    with pytest.raises(ValueError, match="no layer can run in FP8: the model: its sizes, 8 to 8"):
        train_in_fp8(nn.Linear(8, 8))
    with pytest.raises(ValueError, match="recipe is 'rowwise'"):
        train_in_fp8(model, "rowwise")
