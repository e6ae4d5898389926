"""Each list names exactly the kept layers, under its loader's way of matching."""

import random
import re

import pytest
import torch
import transformers
from checkpoints import FP8, named, report, write_zeros
from transformers.core_model_loading import revert_weight_conversion
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module

FUSED_IN_VLLM = [{"q_proj", "k_proj", "v_proj"}, {"gate_proj", "up_proj"}]


def vllm_skips(layer, ignored):
    parent, _, leaf = layer.rpartition(".")
    if ".experts." in layer:
        module = layer[: layer.index(".experts.")] + ".experts"
        return any(module in entry for entry in ignored)
    for group in FUSED_IN_VLLM:
        if leaf in group:
            answers = {f"{parent}.{member}" in ignored for member in group}
            assert len(answers) == 1, f"vLLM refuses {parent}: a fused layer is skipped in part"
    return layer in ignored


def older_transformers_skips(layer, entries):
    return any(re.match(entry, layer) or layer.endswith(entry) for entry in entries)


def plan(folder, shapes, *flags):
    write_zeros(folder / "model.safetensors", shapes)
    return report("quantize", folder, "--dry-run", *flags)


def check_lists(result, layers):
    converted = named(result, "converted")
    ignored = result["quantization_config"]["ignored_layers"]
    entries = result["quantization_config"]["modules_to_not_convert"]
    for layer in layers:
        kept = f"{layer}.weight" not in converted
        assert vllm_skips(layer, ignored) == kept, layer
        assert older_transformers_skips(layer, entries) == kept, layer
        assert should_convert_module(layer, entries) != kept, layer


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    return tmp_path


def test_a_kept_name_does_not_catch_its_lookalikes(folder):
    kept = ["l.0.mlp.gate", "l.1.fc1", "l.2.a.b", "l.3.f(x)+", "output", "l.4.outer"]
    converted = ["l.0.mlp.gate_in", "l.1.fc10", "mtp.l.1.fc1", "l.2.a_b", "l.3.fx", "l.0.output"]
    converted += ["l.4.outer.inner"]
    shapes = {f"{layer}.weight": (100, 128) for layer in kept}
    shapes |= {f"{layer}.weight": (128, 128) for layer in converted}
    result = plan(folder, shapes)
    assert named(result, "converted") == {f"{layer}.weight" for layer in converted}
    check_lists(result, [*kept, *converted, "lm_head"])


@pytest.mark.parametrize("seed", range(20))
def test_lists_are_exact_for_any_choice_of_kept_layers(folder, seed):
    generator = random.Random(seed)
    leaves = ["attn.q_proj", "attn.k_proj", "attn.v_proj", "attn.o_proj", "attn.o", "attn_o"]
    leaves += ["mlp.gate", "mlp.gate_proj", "mlp.up_proj", "mlp.experts_in", "mlp.fc[1]"]
    leaves += [f"mlp.experts.{expert}.w2" for expert in (1, 10)]
    layers = [f"{top}.{n}.{leaf}" for top in ("l", "mtp.l") for n in (1, 11) for leaf in leaves]
    shapes = {f"{layer}.weight": (generator.choice([128] * 4 + [64]), 128) for layer in layers}
    check_lists(plan(folder, shapes), layers)


CAUSAL = transformers.AutoModelForCausalLM
FEW = {"num_hidden_layers": 2}


@pytest.mark.parametrize(
    ("model_type", "auto_class", "settings", "flags"),
    [
        ("llama", CAUSAL, FEW | {"tie_word_embeddings": True}, ["--skip", "1.self_attn.k_proj"]),
        ("phi3", CAUSAL, FEW, []),
        ("mixtral", CAUSAL, FEW, ["--skip", "layers.1.*.experts.3"]),
        ("qwen2_moe", CAUSAL, FEW | {"num_experts": 4}, []),
        ("deepseek_v3", CAUSAL, {"num_hidden_layers": 4, "n_routed_experts": 8}, []),
        ("granitemoe", CAUSAL, FEW, []),
        ("llama4_text", CAUSAL, FEW, []),
        ("gpt_neox", CAUSAL, FEW, []),
        ("bert", transformers.AutoModelForMaskedLM, FEW, []),
        ("t5", transformers.AutoModelForSeq2SeqLM, {}, []),
        ("whisper", transformers.AutoModelForSpeechSeq2Seq, {}, []),
        ("llava", transformers.AutoModelForImageTextToText, {}, []),
    ],
)
def test_transformers_expects_fp8_in_exactly_the_converted_layers(
    tmp_path, model_type, auto_class, settings, flags
):
    """The step that prepares a model for a GPU, where the lists decide. It needs no weights."""
    config = transformers.AutoConfig.for_model(model_type, **settings)
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        model = auto_class.from_config(config)
    saved = {k: v for k, v in model.state_dict().items() if k not in model.all_tied_weights_keys}
    shapes = {name: value.shape for name, value in revert_weight_conversion(model, saved).items()}
    result = plan(tmp_path, shapes, *flags)

    fp8_config = transformers.FineGrainedFP8Config(**result["quantization_config"])
    quantizer = FineGrainedFP8HfQuantizer(fp8_config, pre_quantized=True)
    quantizer._process_model_before_weight_loading(model)
    expected = {name: value for name, value in model.state_dict().items() if value.dtype == FP8}
    assert named(result, "converted") == set(revert_weight_conversion(model, expected))

    ignored = result["quantization_config"]["ignored_layers"]
    for tensor in result["tensors"]:
        if len(tensor["shape"]) > 1 and tensor["reason"] != "not_a_matrix":
            layer = tensor["name"].removesuffix(".weight")
            assert vllm_skips(layer, ignored) == (tensor["action"] == "kept"), layer
