"""Which layers are kept, and why. Block FP8 has the most reasons."""

import pytest
from checkpoints import BLOCK_FP8, GENERIC, llama_shapes, reasons, report, run, write_shapes

WHOLE = (256, 128)


@pytest.fixture
def plan(tmp_path):
    def reasons_for(layers, *flags, **config):
        shapes = {f"{layer}.weight": shape for layer, shape in layers.items()}
        source = write_shapes(tmp_path, shapes, **config)
        return reasons(report("quantize", source, "--dry-run", *BLOCK_FP8, *flags))

    return reasons_for


def test_a_generic_model_goes_by_names(plan):
    expected = {
        "model.layers.0.mlp.gate_proj": None,
        "model.layers.0.mlp.experts.7.down_proj": None,
        "bert.encoder.layer.0.output.dense": None,
        "model.embed_tokens": "embedding",
        "transformer.wpe": "embedding",
        "tok_emb": "embedding",
        "language_model.lm_head": "output_head",
        "output": "output_head",
        "encoder.layer.0.LayerNorm": "norm",
        "model.layers.0.mlp.gate": "router",
        "model.visual.blocks.0.attn.qkv": "tower",
        "h.0.attn.c_attn": "conv1d",
        "l.0.query_key_value": "fused_layout",
        "l.0.mixer.dt_proj": "loader_keeps",
    }
    assert plan(dict.fromkeys(expected, WHOLE), *GENERIC) == expected


def test_shapes_that_a_loader_would_misread(plan):
    cases = {
        "l.0.fc": ((192, 128), "ragged"),
        "l.1.fc": ((128, 576), "ragged"),
        "l.2.fc": ((1024, 128), None),
        "l.3.fc": ((2, 128, 128), "not_a_matrix"),
        "l.4.fc": ((0, 128), "empty"),
        "tokens": ((1024, 128), "embedding"),
    }
    found = plan({layer: shape for layer, (shape, _) in cases.items()}, *GENERIC, vocab_size=1024)
    assert found == {layer: reason for layer, (_, reason) in cases.items()}


@pytest.mark.parametrize("flags", [(), GENERIC])
@pytest.mark.parametrize(
    ("layer", "rows", "queries", "reason"),
    [
        ("mlp.gate_up_proj", 384, 256, "ragged"),
        ("mlp.gate_up_proj", 512, 256, None),
        ("self_attn.qkv_proj", 256 + 64 + 64, 256, "ragged"),
        ("self_attn.qkv_proj", 256 + 128 + 128, 256, None),
        ("self_attn.qkv_proj", 384 + 64 + 64, 384, "ragged"),
    ],
)
def test_each_part_of_a_matrix_that_is_split_has_whole_blocks(
    plan, flags, layer, rows, queries, reason
):
    layers = {f"model.layers.0.{layer}": (rows, 256)}
    layers["model.layers.0.self_attn.o_proj"] = (256, queries)
    assert plan(layers, *flags, model_type="phi3")[f"model.layers.0.{layer}"] == reason


def test_the_message_for_such_a_part_is_true(tmp_path):
    shapes = {"h.0.attn.c_attn.weight": (384, 256), "h.0.attn.c_proj.weight": (256, 256)}
    source = write_shapes(tmp_path, shapes, model_type="gpt_bigcode")
    text = run("quantize", source, "--dry-run", *BLOCK_FP8)
    assert "384x256  kept: ragged (a loader cuts it inside a block)" in text.stdout


@pytest.mark.parametrize("flags", [(), GENERIC])
@pytest.mark.parametrize(
    ("ragged", "other", "reason"),
    [
        ("0.self_attn.kv_a_proj_with_mqa", "0.self_attn.q_a_proj", "fused_with_kept"),
        ("0.mlp.up_proj", "0.mlp.gate_proj", "fused_with_kept"),
        ("0.mlp.experts.1.up_proj", "0.mlp.experts.7.down_proj", "fused_with_kept"),
        ("0.mlp.up_proj", "0.mlp.down_proj", None),
        ("0.mlp.up_proj", "1.mlp.gate_proj", None),
        ("0.mlp.experts.1.up_proj", "0.mlp.shared_experts.up_proj", None),
    ],
)
def test_layers_that_a_loader_joins_are_kept_together(plan, flags, ragged, other, reason):
    layers = {ragged: (64, 128), other: WHOLE, "9.self_attn.o_proj": WHOLE}
    layers = {f"model.layers.{name}": shape for name, shape in layers.items()}
    assert plan(layers, *flags, model_type="deepseek_v3")[f"model.layers.{other}"] == reason


def test_vllm_takes_the_experts_of_a_draft_layer_for_the_models_own(plan):
    layers = {"mtp.l.0.experts.1.w2": (64, 128), "l.0.experts.7.w1": WHOLE, "l.0.fc": WHOLE}
    assert plan(layers, *GENERIC)["l.0.experts.7.w1"] == "fused_with_kept"


@pytest.mark.parametrize(
    ("glob", "count"),
    [("layers.1", 7), ("layers.[0-3].mlp", 12), ("down_proj", 12), ("*_attn", 48)],
)
def test_skip_matches_whole_parts_of_a_name(plan, glob, count):
    layers = {name.removesuffix(".weight"): WHOLE for name in llama_shapes(layers=12)}
    assert [*plan(layers, "--skip", glob, model_type="llama").values()].count("requested") == count
