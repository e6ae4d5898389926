"""Each list names exactly the kept layers, under its loader's way of matching."""

import random
import re

import pytest
from checkpoints import GENERIC, named, report, write_zeros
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


def plan(folder, shapes):
    write_zeros(folder / "model.safetensors", shapes)
    return report("quantize", folder, "--dry-run", *GENERIC)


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


def test_a_tower_is_named_as_a_whole_for_sglang(folder):
    """It has its own names for a tower's layers, and skips all that lies under an entry."""
    shapes = {
        "model.visual.blocks.0.attn.qkv.weight": (384, 128),
        "model.l.0.fc.weight": (128, 128),
    }
    assert "visual" in plan(folder, shapes)["quantization_config"]["ignored_layers"]
