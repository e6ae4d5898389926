"""Converted models, loaded and run by transformers. On a CPU it dequantizes as it loads."""

import pytest
import specified
import torch
from checkpoints import FP8, named, read_json, read_tensors, relative_error, report, run
from formats import COMPRESSED, weight_in
from transformers import AutoConfig, AutoModelForCausalLM, CompressedTensorsConfig

import halquant.nn

SIZES = {
    "vocab_size": 256,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
}
# Each token goes to every expert, so that a near tie in the router cannot decide the test.
QWEN_EXPERTS = {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 128}
MIXTRAL_EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2}
SHARDED, WHOLE = "500KB", "1GB"


def save_model(folder, model_type, dtype, shard_size, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **SIZES | settings)
    model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.save_pretrained(folder, max_shard_size=shard_size)


def load(folder, dtype=torch.float32, **options):
    model, info = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, output_loading_info=True, **options
    )
    assert not any(info.values()), info
    return model


def logits(folder):
    with torch.inference_mode():
        return load(folder)(torch.arange(0, 256, 8)[None]).logits


@pytest.mark.parametrize(
    ("model_type", "dtype", "shard_size", "settings", "flags", "converted"),
    [
        ("llama", torch.bfloat16, SHARDED, {}, [], 14),
        ("llama", torch.float16, WHOLE, {"tie_word_embeddings": True}, [], 14),
        ("qwen2", torch.float32, SHARDED, {}, ["--pow2-scales"], 14),
        ("llama", torch.bfloat16, WHOLE, {"intermediate_size": 192}, [], 8),
        (
            "llama",
            torch.bfloat16,
            WHOLE,
            {"num_key_value_heads": 3, "num_attention_heads": 6, "hidden_size": 384},
            [],
            8,
        ),
        ("qwen3_moe", torch.bfloat16, SHARDED, QWEN_EXPERTS, [], 26),
        ("qwen3_moe", torch.bfloat16, WHOLE, QWEN_EXPERTS, ["--skip", "0.mlp.experts.1"], 17),
        ("mixtral", torch.bfloat16, SHARDED, MIXTRAL_EXPERTS, [], 20),
    ],
)
def test_logits_stay_nearly_the_same(
    tmp_path, out, model_type, dtype, shard_size, settings, flags, converted
):
    source = tmp_path / "source"
    save_model(source, model_type, dtype, shard_size, **settings)
    names = named(report("quantize", source, out, "--scheme=fp8-block", *flags), "converted")
    assert len(names) == converted
    assert names == {name for name, tensor in read_tensors(out).items() if tensor.dtype == FP8}
    # Each weight is off by 2.6%. A misread scale would be off by far more.
    assert 0.001 < relative_error(logits(source), logits(out)) < 0.08


@pytest.mark.filterwarnings("ignore:You passed `quantization_config`")
@pytest.mark.parametrize("scheme", COMPRESSED)
def test_a_dense_model_loads_with_exactly_the_specified_weights(tmp_path, out, scheme):
    source = tmp_path / "source"
    save_model(source, "qwen2", torch.bfloat16, "200KB", hidden_size=192, tie_word_embeddings=True)
    run("quantize", source, out, "--scheme", scheme)
    weights = read_tensors(source)
    stored = specified.model_of(weights, scheme, group=64)
    model = load(out, torch.bfloat16, quantization_config=CompressedTensorsConfig(dequantize=True))
    expected = {name: weight_in(stored, name).bfloat16() for name in weights}
    torch.testing.assert_close(dict(model.named_parameters()), expected, rtol=0, atol=0)


def test_dequantize_gives_the_weights_that_transformers_computes(tmp_path, out):
    source, back = tmp_path / "source", tmp_path / "back"
    save_model(source, "qwen3_moe", torch.bfloat16, SHARDED, **QWEN_EXPERTS)
    run("quantize", source, out)
    run("dequantize", out, back)
    assert "quantization_config" not in read_json(back / "config.json")
    theirs, ours = (load(folder, torch.bfloat16).state_dict() for folder in (out, back))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_trained_model_is_refused_until_it_is_exported(tmp_path, out, refused):
    source = tmp_path / "source"
    save_model(source, "llama", torch.float32, WHOLE)
    model = load(source)
    halquant.nn.swap_linears(model, halquant.nn.PerChannel())
    model.save_pretrained(source)
    refused(4, "halquant.nn.unswap_linears(model)", "quantize", source, out)

    halquant.nn.unswap_linears(model)
    model.save_pretrained(source)
    run("quantize", source, out)
    assert relative_error(logits(source), logits(out)) < 0.08
