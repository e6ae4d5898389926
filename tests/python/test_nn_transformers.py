"""The QAT layers in transformers' models, and with peft."""

import copy

import peft
import pytest
import torch
import transformers
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from nn_support import as_if_trained, layer_of, learned, same
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoModelForCausalLM

from halquant.nn import (
    PerChannel,
    PerGroup,
    load_quantizers,
    swap_layer,
    swap_linears,
    unswap_linears,
)

SCHEME = PerGroup(4, group_size=16)
SIZES = {"vocab_size": 48, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
LLAMA = {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 16}
EXPERTS = {**LLAMA, "num_local_experts": 4, "num_experts_per_tok": 2}
FAMILIES = {
    "llama": {**LLAMA, "tie_word_embeddings": True},
    "gpt2": {},
    "falcon": {},
    "mixtral": EXPERTS,  # [experts, out, in], saved expert by expert under other names.
    "gpt_oss": EXPERTS,  # [experts, in, out].
    "llama4_text": {**EXPERTS, "intermediate_size_mlp": 64},  # The same, and it does not say so.
    "jetmoe": {**EXPERTS, "num_attention_heads": 4, "kv_channels": 8},
    "nomic_bert": {"intermediate_size": 64, "head_dim": 16},  # Saved with q, k and v joined.
    "sarvam_moe": LLAMA | {"num_key_value_heads": 1, "num_experts": 4},  # And of unequal sizes.
    "dbrx": {  # The experts lie one below the other in a matrix.
        "d_model": 32,
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 8.0, "rope_theta": 1e4},
        "ffn_config": {"ffn_hidden_size": 64, "moe_num_experts": 4, "moe_top_k": 2},
    },
}
TOKENS = torch.arange(24).view(2, 12)


def auto_class(family):
    return AutoModel if family == "nomic_bert" else AutoModelForCausalLM


def tiny(family, **options):
    special = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0)
    config = transformers.AutoConfig.for_model(family, **SIZES | special | FAMILIES[family])
    return auto_class(family).from_config(config, **options).eval()


def logits(model):
    return model(input_ids=TOKENS.to(model.device))[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_covered_and_resumes_and_is_unswapped(family, tmp_path, device):
    model = tiny(family).to(device)
    floats = dict(model.named_parameters())
    names = swap_linears(model, SCHEME)
    for key, parameter in floats.items():
        is_kept = any(word in key for word in ("embed", "wte", "wpe", "bias", "router", "gate."))
        assert is_kept or parameter.dim() == 1 or key.rpartition(".")[0] in names, key
    expected = logits(as_if_trained(model))
    expected.square().sum().backward()
    assert all(p.grad.any() for n, p in model.named_parameters() if n.endswith("relative_scale"))

    model.save_pretrained(tmp_path / "qat", max_shard_size="20kB")
    resumed = auto_class(family).from_pretrained(tmp_path / "qat").to(device)
    assert load_quantizers(resumed, tmp_path / "qat") == names
    same(resumed.state_dict(), model.state_dict())
    same(logits(resumed), expected)

    unswap_linears(resumed)
    resumed.tie_weights()
    resumed.save_pretrained(tmp_path / "plain")
    assert not any("quantizer" in key for key in load_file(tmp_path / "plain/model.safetensors"))
    same(logits(auto_class(family).from_pretrained(tmp_path / "plain").to(device)), expected)


@pytest.mark.parametrize(
    ("family", "path", "name", "is_transposed"),
    [
        ("gpt2", "transformer.h.0.attn.c_proj", "weight", True),
        ("mixtral", "model.layers.0.mlp.experts", "down_proj", False),
        ("gpt_oss", "model.layers.0.mlp.experts", "down_proj", True),
        ("llama4_text", "model.layers.0.feed_forward.experts", "gate_up_proj", True),
        ("jetmoe", "model.layers.0.mlp.input_linear", "weight", False),
    ],
)
def test_groups_run_along_the_input_features(family, path, name, is_transposed):
    def last_matrix():
        weight = getattr(model.get_submodule(path), name)
        matrix = weight.view(-1, *weight.shape[-2:])[-1]
        return matrix.T if is_transposed else matrix

    model = tiny(family)
    expected = layer_of(last_matrix().detach(), SCHEME).weight
    swap_linears(model, SCHEME)
    same(last_matrix(), expected)


def test_resumes_in_bf16_with_several_schemes_and_without_the_head(tmp_path):
    model = tiny("llama", dtype=torch.bfloat16)
    swap_linears(model, SCHEME, include=lambda name, _: "mlp" in name)
    swap_linears(model, PerChannel(3), include=lambda name, _: "q_proj" in name)
    as_if_trained(model).save_pretrained(tmp_path)
    base = AutoModel.from_pretrained(tmp_path)
    assert len(load_quantizers(base, tmp_path)) == 4
    same(logits(base), logits(model.model))


def test_layers_that_are_saved_joined_and_were_swapped_in_part(tmp_path):
    model = tiny("nomic_bert")
    swap_linears(model, SCHEME, include=lambda name, _: name.endswith(("q_proj", "v_proj")))
    as_if_trained(model).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="save_original_format=False"):
        load_quantizers(AutoModel.from_pretrained(tmp_path), tmp_path)
    model.save_pretrained(tmp_path, save_original_format=False)
    resumed = AutoModel.from_pretrained(tmp_path)
    load_quantizers(resumed, tmp_path)
    same(logits(resumed), logits(model))


def test_a_layer_whose_keys_transformers_renames_as_if_they_were_its_weight(tmp_path):
    sizes = {"moe_intermediate_size": 32, "n_routed_experts": 8, "num_hidden_layers": 2}
    options = SIZES | LLAMA | sizes | {"layer_types": ["hybrid_sliding", "hybrid"]}
    config = transformers.AutoConfig.for_model("inkling2_text", **options)
    model = AutoModel.from_config(config)
    swap_linears(model, PerChannel(), include=lambda name, _: name.endswith("sconv.weight_proj"))
    as_if_trained(model).save_pretrained(tmp_path)
    resumed = AutoModel.from_pretrained(tmp_path)
    load_quantizers(resumed, tmp_path)
    same(resumed.state_dict(), model.state_dict())


def test_the_trainer_resumes(tmp_path):
    data = [{"input_ids": row, "labels": row} for row in TOKENS]
    steps = {"max_steps": 4, "save_steps": 2, "per_device_train_batch_size": 1}
    options = transformers.TrainingArguments(tmp_path, use_cpu=True, weight_decay=0.1, **steps)
    states = []
    for checkpoint in (None, str(tmp_path / "checkpoint-2")):
        model = tiny("llama")
        swap_linears(model, SCHEME)
        transformers.Trainer(model, options, train_dataset=data).train(checkpoint)
        assert model.lm_head.quantizer.relative_scale.any()
        states.append(model.state_dict())
    same(*states)


def test_what_load_quantizers_refuses(tmp_path):
    model, file = tiny("llama"), tmp_path / "model.safetensors"
    with pytest.raises(FileNotFoundError, match="has neither"):
        load_quantizers(model, tmp_path)
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="holds no quantizers"):
        load_quantizers(model, tmp_path)
    swap_linears(model, SCHEME)
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="swapped already"):
        load_quantizers(model, tmp_path)
    with pytest.raises(ValueError, match="no such layer"):
        load_quantizers(tiny("gpt2"), tmp_path)

    tensors = {key: value.clone() for key, value in load_file(file).items()}
    del tensors["model.layers.0.self_attn.v_proj.quantizer.relative_scale"]
    save_file(tensors, file)
    model = tiny("llama")
    with pytest.raises(ValueError, match=r"(?s)v_proj: .*Missing.*relative_scale"):
        load_quantizers(model, tmp_path)
    assert not learned(model)


def test_gradient_checkpointing_and_generation():
    model, found = tiny("mixtral").train(), []
    swap_linears(model, SCHEME)
    for _ in range(2):
        loss = model(TOKENS, labels=TOKENS).loss
        found.append(torch.autograd.grad(loss, list(model.parameters())))
        model.activation_checkpointing_enable()
    same(*found)
    plain = copy.deepcopy(model.eval())
    unswap_linears(plain)
    same(*(one.generate(TOKENS + 1, max_new_tokens=3) for one in (model, plain)))


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("swaps_first", [True, False])
def test_the_hooks_of_a_device_map(family, swaps_first):
    model = tiny(family)
    unhooked = copy.deepcopy(model)
    swap_linears(unhooked, SCHEME)
    steps = [
        lambda: swap_linears(model, SCHEME),
        lambda: add_hook_to_module(model.get_submodule(path), AlignDevicesHook("cpu")),
    ]
    path = "transformer.h.0.mlp.c_fc" if family == "gpt2" else "model.layers.0.mlp.up_proj"
    for step in steps if swaps_first else reversed(steps):
        step()
    same(logits(model), logits(unhooked))
    unswap_linears(model)
    same(logits(model), logits(unhooked))


ADAPTERS = {
    "lora": ("llama", peft.LoraConfig, {"target_modules": "all-linear"}),
    "dora": ("llama", peft.LoraConfig, {"target_modules": ["q_proj"], "use_dora": True}),
    "ia3": ("llama", peft.IA3Config, {}),
    "conv1d": ("gpt2", peft.LoraConfig, {"fan_in_fan_out": True}),
    "experts": ("mixtral", peft.LoraConfig, {"target_parameters": ["experts.down_proj"]}),
}


@pytest.mark.parametrize("swaps_first", [True, False])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_peft_trains_on_rounded_weights_and_merges_after_the_unswap(adapter, swaps_first, device):
    family, kind, options = ADAPTERS[adapter]
    model = tiny(family).to(device)
    rounded = copy.deepcopy(model)
    count = len(swap_linears(rounded, SCHEME))
    unswap_linears(rounded)
    rounded = peft.get_peft_model(rounded, kind(**options))

    names = swap_linears(model, SCHEME) if swaps_first else None
    model = peft.get_peft_model(model, kind(**options))
    assert len(names or swap_linears(model, SCHEME)) == count
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    assert trained.keys() == {name for name, p in rounded.named_parameters() if p.requires_grad}

    for name, parameter in trained.items():
        rounded.get_parameter(name).data.copy_(parameter.data.normal_(0.1, 0.2))
    for one in (model, rounded):
        logits(one).square().sum().backward()
    for name, parameter in trained.items():
        same(parameter.grad, rounded.get_parameter(name).grad)

    expected = logits(model)
    for safe_merge in (False, True):
        with pytest.raises(RuntimeError, match="merge after halquant"):
            model.merge_and_unload(safe_merge=safe_merge)
    same(logits(model), expected)
    unswap_linears(model)
    torch.testing.assert_close(logits(model.merge_and_unload()), expected)


def test_unloading_an_adapter_leaves_the_swapped_model_as_it_was():
    model = tiny("llama")
    swap_linears(model, SCHEME)
    before = copy.deepcopy(model.state_dict())
    same(peft.get_peft_model(model, peft.LoraConfig()).unload().state_dict(), before)


def test_an_adapter_that_replaces_the_weight_is_refused():
    model, x = torch.nn.ModuleDict({"a": torch.nn.MultiheadAttention(16, 2)}), torch.ones(3, 16)
    swap_layer(model["a"], SCHEME)
    with pytest.raises(RuntimeError, match="replaces in_proj_weight"):  # When, depends on peft.
        peft.inject_adapter_in_model(peft.LoraConfig(target_modules=["a"]), model)
        model["a"](x, x, x)
