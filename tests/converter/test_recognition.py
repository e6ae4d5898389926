"""Which family a checkpoint is taken for, and what is refused."""

import json

import pytest
from checkpoints import GENERIC, llama_shapes, named, reasons, report, run, write_shapes

STRANGER = "model.layers.0.mixer.twist.weight"
GPT2 = {"wte.weight": (256, 256), "wpe.weight": (256, 256)}
GPT2 |= {f"h.0.{name}.weight": (256, 256) for name in ("attn.c_proj", "mlp.c_fc", "mlp.c_proj")}


def plan(source, *flags):
    return report("quantize", source, "--dry-run", *flags)


@pytest.mark.parametrize("config", [{"model_type": "my_llama"}, {}])
@pytest.mark.parametrize("prefix", ["model.", ""])
def test_an_unknown_type_converts_as_the_family_that_its_tensors_fit(tmp_path, config, prefix):
    result = plan(write_shapes(tmp_path, llama_shapes(prefix=prefix), **config))
    assert (result["family"]["name"], result["family"]["recognized_by"]) == ("llama", "tensors")
    assert len(named(result, "converted")) == 14
    assert "Family: llama, which the tensors fit" in run("quantize", tmp_path, "--dry-run").stdout


def test_a_stored_attention_mask_is_no_stranger(tmp_path):
    shapes = llama_shapes() | {"model.layers.0.self_attn.bias": (1, 1, 8, 8)}
    assert plan(write_shapes(tmp_path, shapes))["family"]["name"] == "llama"


def test_a_variant_that_transformers_cannot_read_is_refused(tmp_path, out, refused):
    shapes = llama_shapes() | {"model.layers.0.experts.down_proj": (2, 256, 256)}
    source = write_shapes(tmp_path / "in", shapes, model_type="gemma4_text")
    cause = "a kind of gemma4_text model that transformers cannot read in fp8-block"
    refused(4, cause, "quantize", source, out, "--scheme", "fp8-block")
    assert plan(source)["scheme"]["name"] == "fp8-row"


def test_any_other_is_refused_with_the_tensor_and_the_flag(tmp_path, out, refused):
    source = write_shapes(tmp_path / "in", llama_shapes() | {STRANGER: (128, 128)}, model_type="x")
    for cause in ('unknown "model_type" "x"', f'llama, has no "{STRANGER}"', "--family generic"):
        refused(4, cause, "quantize", source, out)
    assert STRANGER in named(plan(source, *GENERIC), "converted")
    assert set(plan(source, *GENERIC)["family"]["loaders"].values()) == {"untested"}
    assert len(named(plan(source, "--family", "llama"), "converted")) == 14


def test_a_matrix_that_a_known_family_lacks_is_kept_and_listed(tmp_path):
    result = plan(
        write_shapes(tmp_path, llama_shapes() | {STRANGER: (128, 128)}, model_type="llama")
    )
    layer = STRANGER.removesuffix(".weight")
    assert reasons(result)[layer] == "not_in_family"
    assert layer in result["quantization_config"]["ignored_layers"]
    assert layer in result["quantization_config"]["modules_to_not_convert"]


def test_names_that_two_families_use_differently_are_not_guessed_at(tmp_path, out, refused):
    source = write_shapes(tmp_path / "in", GPT2)
    refused(4, "Other families have the same names; --family", "quantize", source, out)
    refused(4, "Conv1D layer: 3", "quantize", source, out, "--family", "gpt2")
    assert len(named(plan(source, "--family", "gpt_bigcode"), "converted")) == 3


@pytest.mark.parametrize("has_config", [False, True])
def test_a_single_file_gets_the_rules_of_a_folder(tmp_path, has_config):
    shapes = llama_shapes() | {"model.layers.0.self_attn.o_proj.weight": (192, 192)}
    in_folder = plan(write_shapes(tmp_path, shapes, model_type="llama"))
    if not has_config:
        (tmp_path / "config.json").unlink()
    alone = plan(tmp_path / "model.safetensors")
    assert reasons(alone)["model.layers.0.self_attn.o_proj"] == "ragged"
    assert alone["tensors"] == in_folder["tensors"]
    assert alone["required_quantization_config"] == in_folder["quantization_config"]


def test_a_file_does_not_take_the_config_of_another_model(tmp_path):
    write_shapes(tmp_path, llama_shapes(), model_type="bert")
    assert plan(tmp_path / "model.safetensors")["family"]["name"] == "llama"


def table_with(path, loaders, matrices):
    family = {"model_types": ["mine"], "prefix": "", "loaders": loaders}
    stack = {"at": "l.*.", "matrices": matrices}
    path.write_text(json.dumps({"families": [family | {"stacks": [stack]}]}))
    return "--family-table", path


def test_the_report_names_a_loader_that_cannot_read_the_result(tmp_path):
    source = write_shapes(tmp_path, {"l.0.fc.weight": (128, 128)}, model_type="mine")
    loaders = {"transformers_cpu": "reads", "vllm": "fails"}
    table = table_with(tmp_path / "table", loaders, {"linear": ["fc"]})
    assert "cannot be read by: vLLM." in run("quantize", source, "--dry-run", *table).stdout
    assert plan(source, *table)["family"]["loaders"] == loaders | {"transformers_gpu": "untested"}


def test_a_malformed_table(model, out, tmp_path, refused):
    table = table_with(tmp_path / "table", {}, {"liner": ["fc"]})
    refused(3, 'the role "liner" is unknown', "quantize", model, out, *table)
    table[1].write_text('{"families": [{}]}')
    refused(3, "is not a table of families", "quantize", model, out, *table)
