"""Train, export, load in transformers: the logits are equal to the bit."""

import copy
import json
import pickle
import subprocess

import pytest
import torch
from conftest import NEEDS_GPU
from nn_support import as_if_trained, same
from safetensors.torch import load_file
from torch import nn
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    CompressedTensorsConfig,
    FineGrainedFP8Config,
)

import halquant
from halquant._command import PROGRAM
from halquant.nn import (
    ConverterScheme,
    PerChannel,
    PerGroup,
    PerTensor,
    QATLinear,
    export,
    load_quantizers,
    swap_layer,
    swap_linears,
    unswap_linears,
)

pytestmark = pytest.mark.filterwarnings("ignore:You passed `quantization_config`")

NAMES = ["fp8-block", "fp8-row", "int8", "int4", "nvfp4", "mxfp4", "mxfp8"]
SYMMETRIC = PerGroup(group_size=64, symmetric=True)
LEARNED = [PerChannel(), PerChannel(4), PerTensor(), PerTensor(3), SYMMETRIC]
LEARNED += [PerGroup(6, group_size=32, symmetric=True)]
TOKENS = torch.arange(1, 33).view(2, 16)
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
SETTINGS = {
    "qwen3_moe": EXPERTS,
    "mixtral": {"num_local_experts": 2},
    "llama4_text": {"num_local_experts": 2, "intermediate_size_mlp": 256},
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 2},
    "phi3": {"pad_token_id": 0},
}


def tiny(model_type="llama", dtype=torch.bfloat16, **settings):
    sizes = {"vocab_size": 64, "hidden_size": 128, "intermediate_size": 256, "head_dim": 64}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = AutoConfig.for_model(model_type, **sizes | SETTINGS.get(model_type, {}) | settings)
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, dtype=dtype)


def trained(model):
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    for _ in range(2):
        model(TOKENS, labels=TOKENS).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return as_if_trained(model).eval()


def loaded(folder, **options):
    method = json.loads((folder / "config.json").read_text())["quantization_config"]["quant_method"]
    kind = FineGrainedFP8Config if method == "fp8" else CompressedTensorsConfig
    model, info = AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=kind(dequantize=True), output_loading_info=True, **options
    )
    assert not info["missing_keys"] and not info["unexpected_keys"]
    return model


def logits(model):
    with torch.no_grad():
        return model(TOKENS).logits


@pytest.mark.parametrize("scheme", NAMES + LEARNED, ids=str)
def test_every_scheme(tmp_path, scheme):
    model = tiny(tie_word_embeddings=True)
    swap_linears(model, scheme)
    expected, state = logits(trained(model)), copy.deepcopy(model.state_dict())
    export(model, tmp_path)
    same(logits(loaded(tmp_path)), expected)
    same(model.state_dict(), state)
    floats = [
        v for v in load_file(tmp_path / "model.safetensors").values() if v.shape == (128, 256)
    ]
    assert all(tensor.element_size() == 1 for tensor in floats)
    assert {file.name for file in tmp_path.iterdir()} == {
        "config.json",
        "generation_config.json",
        "model.safetensors",
    }


@pytest.mark.parametrize(
    ("model_type", "scheme"),
    [
        ("qwen3_moe", "int4"),
        ("qwen3_moe", "fp8-block"),
        ("qwen3_moe", SYMMETRIC),
        ("mixtral", "mxfp4"),
        ("phi3", "nvfp4"),
        ("gpt_neox", PerChannel(4)),
    ],
    ids=str,
)
def test_models_that_are_saved_in_another_form(tmp_path, model_type, scheme):
    model = tiny(model_type)
    swap_linears(model, scheme)
    export(trained(model), tmp_path)
    same(logits(loaded(tmp_path)), logits(model))


@pytest.mark.parametrize(
    ("model_type", "scheme", "warns"),
    [("qwen3_moe", "nvfp4", True), ("llama4_text", "nvfp4", False), ("gpt_oss", "mxfp4", False)],
)
def test_experts_that_only_dequantize_gives_back(tmp_path, recwarn, model_type, scheme, warns):
    model = tiny(model_type)
    assert any(name.endswith("experts") for name in swap_linears(model, scheme))
    export(trained(model), tmp_path / "out")
    assert any("cannot be read by: transformers" in str(w.message) for w in recwarn) == warns
    subprocess.run([PROGRAM, "dequantize", tmp_path / "out", tmp_path / "back"], check=True)
    same(logits(AutoModelForCausalLM.from_pretrained(tmp_path / "back")), logits(model))


@pytest.mark.parametrize("scheme", NAMES)
def test_float32_masters_have_the_codes_of_their_bf16_cast(tmp_path, scheme):
    model = tiny(dtype=torch.float32)
    swap_linears(model, scheme)
    export(trained(model), tmp_path)
    same(logits(loaded(tmp_path)), logits(model))
    served = loaded(tmp_path, dtype=torch.bfloat16).state_dict()
    unswap_linears(model.bfloat16())
    same(served, model.state_dict())


def test_experts_with_float32_scales(tmp_path):
    """transformers leaves those in float32."""
    model = tiny("mixtral")
    swap_linears(model, PerTensor(4))
    export(trained(model), tmp_path)
    unswap_linears(model)
    same(loaded(tmp_path).bfloat16().state_dict(), model.state_dict())


@pytest.mark.parametrize("scheme", [*NAMES, SYMMETRIC], ids=str)
def test_a_model_exports_the_weights_that_it_has(tmp_path, scheme):
    model = tiny()
    swap_linears(model, scheme)
    export(as_if_trained(model), tmp_path)
    unswap_linears(model)
    same(loaded(tmp_path).state_dict(), model.state_dict())


@NEEDS_GPU
@pytest.mark.parametrize("scheme", [*NAMES, SYMMETRIC], ids=str)
def test_a_gpu_rounds_and_exports_as_a_cpu_does(tmp_path, scheme):
    swap_linears(model := tiny(), scheme)
    as_if_trained(model)
    results = []
    for device in ("cpu", "cuda"):
        export(model.to(device), tmp_path / device)
        rounded = [m.quantized_weight().cpu() for m in model.modules() if isinstance(m, QATLinear)]
        results.append((rounded, (tmp_path / device / "model.safetensors").read_bytes()))
    same(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]


def test_learned_scales_are_kept(tmp_path):
    model = tiny()
    swap_linears(model, SYMMETRIC)
    export(trained(model), tmp_path)
    stored = load_file(tmp_path / "model.safetensors")["model.layers.1.mlp.up_proj.weight_scale"]
    same(stored, model.model.layers[1].mlp.up_proj.scale.view(256, 2).bfloat16())


@pytest.mark.parametrize("scheme", ["nvfp4", SYMMETRIC], ids=str)
def test_a_layer_that_is_joined_with_a_plain_one_is_written_rounded(tmp_path, scheme):
    model = tiny()
    swap_linears(model, scheme, include=lambda name, _: "0.self_attn.k_proj" not in name)
    export(trained(model), tmp_path)
    same(logits(loaded(tmp_path)), logits(model))
    packed = [k for k in load_file(tmp_path / "model.safetensors") if k.endswith("_packed")]
    assert len(packed) == 14 - 3


@pytest.mark.parametrize("swaps_first", [False, True])
@pytest.mark.parametrize("scheme", ["nvfp4", SYMMETRIC], ids=str)
def test_after_lora(tmp_path, scheme, swaps_first):
    peft = pytest.importorskip("peft")
    model = tiny()
    if swaps_first:
        swap_linears(model, scheme)
    model = peft.get_peft_model(
        model, peft.LoraConfig(target_modules="all-linear"), autocast_adapter_dtype=False
    )
    if not swaps_first:
        swap_linears(model, scheme)
    export(trained(model), tmp_path)
    with model.disable_adapter():
        without = logits(model)
    assert not torch.equal(without, logits(model))
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    assert index["weight_map"].keys() == load_file(tmp_path / "model.safetensors").keys()
    same(logits(loaded(tmp_path)), logits(model))


def test_a_name_takes_the_converters_layers_and_adds_no_parameter():
    model = tiny("qwen3_moe", moe_intermediate_size=96, hidden_size=192)
    names = {name for name, _ in model.named_parameters()}
    swapped = {name.removeprefix("model.layers.") for name in swap_linears(model, "int4")}
    attention = {f"{n}.self_attn.{leaf}_proj" for n in (0, 1) for leaf in "qkvo"}
    assert swapped == attention | {"0.mlp.experts", "1.mlp.experts"}
    assert {name for name, _ in model.named_parameters()} == names
    assert model.model.layers[1].self_attn.q_proj.scheme == ConverterScheme("int4", 32)


def test_the_gradient_goes_straight_through_also_when_compiled():
    model = nn.ModuleDict({name: nn.Linear(64, 8, bias=False) for name in ("q_proj", "k_proj")})
    model.k_proj.weight.data *= 9
    swap_linears(model, "nvfp4")
    q, k = (layer.float_weight().detach().bfloat16() for layer in model.values())
    shared = halquant.global_scale(k)
    codes = halquant.quantize(q, "nvfp4", global_scale=shared)
    expected = halquant.dequantize(*codes, global_scale=shared).float()
    x = torch.randn(5, 64)
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    for layer in (model.q_proj, *(one.q_proj for one in copies)):
        same(layer.weight + 0, expected)
    for run in (model.q_proj, torch.compile(model.q_proj, backend="aot_eager", fullgraph=True)):
        model.zero_grad()
        same(y := run(x), x @ expected.T)
        y.sum().backward()
        same(model.q_proj.weight.grad, torch.ones(8, 5) @ x)
        assert model.k_proj.weight.grad is None


def test_joined_layers_resume_and_unswap(tmp_path):
    model = tiny()
    swap_linears(model, "nvfp4")
    expected = logits(trained(model))
    model.save_pretrained(tmp_path)
    resumed = AutoModelForCausalLM.from_pretrained(tmp_path)
    load_quantizers(resumed, tmp_path)
    same(logits(resumed), expected)
    unswap_linears(resumed)
    same(logits(resumed), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_symmetric_groups_round_with_the_stored_scale_and_learn_it(dtype):
    torch.manual_seed(0)
    layer = as_if_trained(QATLinear(128, 4, dtype=dtype, scheme=SYMMETRIC))
    assert layer.offset is None
    scale = (layer.scale + 0).detach().requires_grad_()
    step = scale.detach().to(torch.float16 if dtype == torch.float16 else torch.bfloat16).float()
    steps = layer.float_weight().detach().float().view(8, 64) / step
    codes = steps.round().clamp(-8, 7)
    same(layer.weight + 0, (codes * step + 0).view(4, 128).to(dtype))
    layer.weight.sum().backward()
    expected = (codes - torch.where(codes == steps.round(), steps, 0)).sum(1, keepdim=True)
    move = layer.quantizer.relative_scale
    torch.testing.assert_close(move.grad, expected * scale / (1 + move**2).sqrt())


@pytest.mark.parametrize(
    ("scheme", "cause"),
    [
        (
            PerGroup(4, group_size=64),
            r"float offsets.*PerGroup\(4, group_size=64, symmetric=True\)",
        ),
        (PerGroup(3, group_size=16, symmetric=True), r"groups of 16.*PerGroup\(3, group_size=32"),
    ],
)
def test_a_scheme_that_no_loader_reads_is_refused(tmp_path, scheme, cause):
    model = tiny()
    swap_linears(model, scheme)
    with pytest.raises(ValueError, match=cause):
        export(model, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_other_refusals_write_nothing(tmp_path):
    def refused(model, kind, cause):
        before = set(tmp_path.iterdir())
        with pytest.raises(kind, match=cause):
            export(model, tmp_path)
        assert set(tmp_path.iterdir()) == before

    refused(tiny(), ValueError, "no swapped layer")
    refused(nn.Sequential(QATLinear(32, 32, scheme="int4")), TypeError, "a transformers model")
    model = tiny()
    swap_layer(model.model.layers[0].mlp.up_proj, "nvfp4")
    swap_layer(model.model.layers[0].mlp.gate_proj, "nvfp4")
    refused(model, ValueError, "swap them in one call")
    swap_layer(model.model.layers[0].mlp.down_proj, "int8")
    refused(model, ValueError, "transformers reads one scheme")
    for scheme in ("int4", PerChannel()):
        swap_linears(model := tiny(), scheme)
        model.model.layers[1].mlp.up_proj.float_weight().data[3, 3] = torch.nan
        refused(model, ValueError, "a NaN or an infinity")
    swap_linears(model := tiny("llama4_text"), SYMMETRIC)
    refused(model, ValueError, "stores its experts stacked")
    swap_linears(model := tiny(), "int4")
    (tmp_path / "config.json").write_text("theirs")
    refused(model, FileExistsError, "holds no model")


@pytest.mark.parametrize(
    ("scheme", "options", "cause"),
    [
        ("int3", {}, "its names are fp8-block, fp8-row"),
        ("int4", {"group_size": 16}, "groups of 128 or 64 or 32"),
        ("int8", {"group_size": 32}, "int8 has no groups"),
        (PerGroup(), {"group_size": 32}, "PerGroup takes its own"),
        ("fp8-block", {}, "nothing to convert.*choose layers with include"),
        ("mxfp4", {"include": lambda *_: True}, "0: mxfp4's group of 32 must divide"),
    ],
)
def test_a_swap_that_cannot_be_done(scheme, options, cause):
    model = nn.Sequential(nn.Linear(48, 48))
    with pytest.raises(ValueError, match=cause):
        swap_linears(model, scheme, **options)
    assert type(model[0]) is nn.Linear
