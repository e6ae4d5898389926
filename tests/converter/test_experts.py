"""Experts that are stacked in one tensor, and the verdicts that depend on experts."""

import pytest
import specified
import torch
from checkpoints import (
    assert_same_tensors,
    normal,
    read_json,
    read_tensors,
    reasons,
    report,
    run,
    write_model,
)
from formats import SCHEMES, weight_in
from safetensors.torch import save_file

MODULES = {
    "qwen3_moe": "model.layers.0.mlp.experts",
    "qwen3_vl_moe": "model.language_model.layers.0.mlp.experts",
    "llama4": "language_model.model.layers.0.feed_forward.experts",
    "gpt_oss": "model.layers.0.mlp.experts",
}


def experts(model_type, count=3, hidden=256, inner=128, dtype=torch.bfloat16):
    """As [experts, out, in]. Each expert has its own magnitude."""
    sizes = torch.arange(1, count + 1, dtype=dtype)[:, None, None]
    shapes = {"gate_up_proj": (count, 2 * inner, hidden), "down_proj": (count, hidden, inner)}
    return {
        f"{MODULES[model_type]}.{k}": normal(*v, dtype=dtype) * sizes for k, v in shapes.items()
    }


def one_by_one(stacked):
    layers = {}
    for name, stack in stacked.items():
        module, _, leaf = name.rpartition(".")
        leaves = ["gate_proj", "up_proj"] if leaf == "gate_up_proj" else [leaf]
        for number, matrix in enumerate(stack):
            for part, weight in zip(leaves, matrix.chunk(len(leaves)), strict=True):
                layers[f"{module}.{number}.{part}.weight"] = weight.contiguous()
    return layers


def transposed(stacked):
    return {name: stack.mT.contiguous() for name, stack in stacked.items()}


def write(folder, model_type, tensors, *, attention=False):
    shards = [{name: tensor} for name, tensor in tensors.items()]
    if attention:
        layer = MODULES[model_type].rsplit(".", 2)[0]
        shards.append({f"{layer}.self_attn.o_proj.weight": normal(128, 128)})
    return write_model(folder, *shards, config={"model_type": model_type})


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("model_type", "order"),
    [
        ("qwen3_moe", dict),
        ("llama4", transposed),
        ("qwen3_vl_moe", transposed),  # as it is published
        ("qwen3_vl_moe", dict),  # as transformers saves it
    ],
)
def test_they_become_a_layer_for_each_projection(tmp_path, out, scheme, model_type, order):
    stacked = experts(model_type)
    source = write(tmp_path / "source", model_type, order(stacked))
    run("quantize", source, out, "--scheme", scheme)
    converted = read_tensors(out)
    assert_same_tensors(converted, specified.model_of(one_by_one(stacked), scheme))

    errors = {t["name"]: t["relative_rms_error"] for t in report("compare", source, out)["tensors"]}
    assert errors.keys() == one_by_one(stacked).keys()
    assert 0 < max(errors.values()) < 0.13

    run("dequantize", out, tmp_path / "back")
    back = read_tensors(tmp_path / "back")
    if model_type != "qwen3_moe":  # Its loaders know no other form.
        assert back.keys() == stacked.keys()
        back = one_by_one(transposed(back))
    assert_same_tensors(back, {name: weight_in(converted, name).bfloat16() for name in errors})


@pytest.mark.parametrize(
    ("scheme", "dtype", "hidden", "inner"),
    [("nvfp4", torch.bfloat16, 2080, 2064), ("int8", torch.float32, 67, 13)],
)
def test_transposing_takes_several_bands_and_odd_sides(tmp_path, out, scheme, dtype, hidden, inner):
    stacked = experts("llama4", 2, hidden, inner, dtype)
    source = write(tmp_path / "source", "llama4", transposed(stacked))
    run("quantize", source, out, "--scheme", scheme)
    converted, layers = read_tensors(out), one_by_one(stacked)
    assert_same_tensors(converted, specified.model_of(layers, scheme))
    run("dequantize", out, tmp_path / "back")
    back = one_by_one(transposed(read_tensors(tmp_path / "back")))
    assert_same_tensors(back, {name: weight_in(converted, name).bfloat16() for name in layers})


def test_a_nan_is_located_in_the_stored_tensor(tmp_path, out, refused):
    stacked = transposed(experts("llama4"))
    stacked[f"{MODULES['llama4']}.gate_up_proj"][2, 7, 200] = torch.nan
    source = write(tmp_path / "source", "llama4", stacked)
    for scheme in ("int8", "nvfp4"):
        result = run("quantize", source, out, "--scheme", scheme, "--overwrite", code=4)
        assert 'gate_up_proj" holds a NaN or an infinity at [2, 7, 200]' in result.stderr


def test_gpt_oss_has_its_own_mxfp4(tmp_path, out):
    stacked = experts("gpt_oss", hidden=96, inner=160)
    bias = {f"{MODULES['gpt_oss']}.down_proj_bias": normal(3, 96)}
    source = write(tmp_path / "source", "gpt_oss", transposed(stacked) | bias, attention=True)
    run("quantize", source, out, "--scheme", "mxfp4")
    expected = {k: v for k, v in read_tensors(source).items() if k not in stacked}
    for name, stack in stacked.items():
        codes, scales = specified.tensors_of("w", stack.flatten(0, 1), "mxfp4").values()
        expected[f"{name}_blocks"] = codes.view(*stack.shape[:2], -1, 16)
        expected[f"{name}_scales"] = scales.view(*stack.shape[:2], -1)
    assert_same_tensors(read_tensors(out), expected)
    assert read_json(out / "config.json")["quantization_config"]["quant_method"] == "mxfp4"

    run("dequantize", out, tmp_path / "back")
    values = {k: weight_in(expected, k).bfloat16().contiguous() for k in read_tensors(source)}
    assert_same_tensors(read_tensors(tmp_path / "back"), values)
    assert report("compare", out, tmp_path / "back")["relative_rms_error"] == 0
    assert 0.1 < report("compare", source, out)["relative_rms_error"] < 0.13


@pytest.mark.parametrize(
    ("model_type", "scheme", "hint"),
    [
        ("qwen3_moe", "fp8-block", None),
        ("llama4", "fp8-row", None),  # transformers reads its experts in no block FP8.
        ("qwen3_vl_moe", "fp8-row", "--scheme fp8-block, fp8-row, int8"),
        ("gpt_oss", "fp8-row", "--scheme mxfp4 converts them"),
    ],
)
def test_the_default_costs_the_model_no_loader(tmp_path, model_type, scheme, hint):
    order = dict if model_type == "qwen3_moe" else transposed
    source = write(tmp_path / "source", model_type, order(experts(model_type)), attention=True)
    result = report("quantize", source, "--dry-run")
    assert result["scheme"]["name"] == scheme
    assert set(result["family"]["loaders"].values()) == {"reads"}
    assert reasons(result)[f"{MODULES[model_type]}.down_proj"] == (hint and "fused_layout")
    text = run("quantize", source, "--dry-run").stdout
    assert hint in text if hint else "stay as they are" not in text


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        (["--scheme", "int4"], "reads"),
        (["--scheme", "int4", "--skip", "experts"], "fails"),
        (["--scheme", "nvfp4"], "fails"),
        (["--scheme", "mxfp8"], "fails"),
        (["--scheme", "mxfp8", "--skip", "experts"], "reads"),
    ],
)
def test_the_report_names_a_loader_that_misreads(tmp_path, flags, verdict):
    source = write(tmp_path / "in", "qwen3_moe", one_by_one(experts("qwen3_moe")), attention=True)
    loaders = report("quantize", source, "--dry-run", *flags)["family"]["loaders"]
    assert loaders == {"transformers": verdict, "transformers_dequantize": verdict, "vllm": "reads"}
    text = run("quantize", source, "--dry-run", *flags).stdout
    assert ("The result cannot be read by: transformers" in text) == (verdict == "fails")


def test_what_no_loader_reads_is_refused(tmp_path, out, refused):
    stacked = transposed(experts("llama4"))
    stacked |= {name.replace("layers.0", "layers.1"): v.clone() for name, v in stacked.items()}
    source = write(tmp_path / "source", "llama4", stacked)
    flags = ["--scheme", "int8", "--skip", "layers.1"]
    refused(4, "no loader is known to read this llama4 model", "quantize", source, out, *flags)


def test_shapes_that_do_not_agree_are_kept(tmp_path):
    stacked = experts("qwen3_moe")
    stacked[f"{MODULES['qwen3_moe']}.down_proj"] = normal(3, 256, 256)
    source = write(tmp_path / "source", "qwen3_moe", stacked, attention=True)
    found = reasons(report("quantize", source, "--dry-run", "--scheme", "int4"))
    assert [found[name] for name in stacked] == ["fused_layout"] * 2


def test_an_expert_that_is_missing_cannot_be_stacked_again(tmp_path, out, refused):
    tensors = specified.model_of(one_by_one(experts("llama4")), "int8")
    source = write_model(tmp_path / "source", tensors, config={"model_type": "llama4"})
    save_file({k: v for k, v in tensors.items() if ".1.up_" not in k}, source / "model.safetensors")
    refused(3, "cannot be stacked again", "dequantize", source, out)


def test_experts_that_another_tool_kept_are_stacked_again_too(tmp_path, out):
    stacked = experts("llama4")
    tensors = one_by_one(stacked) | specified.tensors_of("fc.weight", normal(8, 8), "int8")
    run("dequantize", write_model(tmp_path / "in", tensors, config={"model_type": "llama4"}), out)
    back = read_tensors(out)
    del back["fc.weight"]
    assert_same_tensors(back, transposed(stacked))


def test_stacked_experts_in_fp8_convert_as_their_dequantization_does(tmp_path, out):
    tensors = {}
    for name, stack in transposed(experts("qwen3_vl_moe")).items():
        codes, scales = specified.tensors_of("w", stack, "fp8-block").values()
        tensors |= {name: codes, f"{name}_scale_inv": scales}
    source = write(tmp_path / "source", "qwen3_vl_moe", tensors)
    run("quantize", source, out, "--scheme", "nvfp4")
    run("dequantize", source, tmp_path / "bf16")
    run("quantize", tmp_path / "bf16", tmp_path / "expected", "--scheme", "nvfp4")
    assert_same_tensors(read_tensors(out), read_tensors(tmp_path / "expected"))
