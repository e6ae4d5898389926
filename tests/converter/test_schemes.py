"""What each scheme writes, and how one is chosen."""

import os

import pytest
import specified
import torch
from checkpoints import (
    INDEX,
    LINEAR,
    assert_same_tensors,
    contents,
    llama_shapes,
    named,
    normal,
    read_json,
    read_tensors,
    reasons,
    relative_error,
    report,
    run,
    write_model,
    write_shapes,
)
from formats import COMPRESSED, SCHEMES, weight_in
from safetensors.torch import load_file, save_file

ATTENTION = [f"model.layers.0.self_attn.{leaf}_proj.weight" for leaf in "qkvo"]


def down(layer):
    return f"model.layers.{layer}.mlp.down_proj.weight"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("scheme", COMPRESSED)
def test_bands_give_the_bytes_of_one_call_and_come_back(tmp_path, out, scheme, dtype):
    shapes = [(1, 128), (7, 384), (1300, 1024), (2, (1 << 19) + 128)]  # The last is split in rows.
    weights = {down(n): normal(*shape, dtype=dtype) for n, shape in enumerate(shapes)}
    weights[down(2)][:600] = 0
    weights[down(2)][600:700] *= 1e-4
    source = write_model(tmp_path / "source", *({name: weights[name]} for name in weights))
    run("quantize", source, out, "--scheme", scheme)
    converted = read_tensors(out)
    assert_same_tensors(converted, specified.model_of(weights, scheme))
    assert read_json(out / INDEX)["weight_map"].keys() == converted.keys()

    run("dequantize", out, tmp_path / "back")
    values = {name: weight_in(converted, name) for name in weights}
    back = read_tensors(tmp_path / "back")
    assert_same_tensors(back, {name: value.bfloat16() for name, value in values.items()})
    assert read_json(tmp_path / "back/config.json") == read_json(source / "config.json")
    errors = {t["name"]: t["relative_rms_error"] for t in report("compare", source, out)["tensors"]}
    assert errors == pytest.approx({k: relative_error(weights[k], values[k]) for k in weights})


def arguments(bits, kind, strategy, group=None, scale_dtype=None, dynamic=False):
    fields = {"num_bits": bits, "type": kind, "strategy": strategy, "group_size": group}
    fields |= {"symmetric": True, "dynamic": dynamic, "scale_dtype": scale_dtype}
    return {key: value for key, value in fields.items() if value is not None}


@pytest.mark.parametrize(
    ("scheme", "stored_as", "weights", "activations"),
    [
        ("fp8-row", "float", (8, "float", "channel"), (8, "float", "token")),
        ("int8", "int", (8, "int", "channel"), (8, "int", "token")),
        ("int4", "pack", (4, "int", "group", 128), None),
        ("nvfp4", "nvfp4-pack", (4, "float", "tensor_group", 16, "torch.float8_e4m3fn"), None),
        ("mxfp4", "mxfp4-pack", (4, "float", "group", 32, "torch.uint8"), None),
        ("mxfp8", "mxfp8", *[(8, "float", "group", 32, "torch.uint8")] * 2),
    ],
)
def test_the_config(model, out, scheme, stored_as, weights, activations):
    result = report("quantize", model, out, "--scheme", scheme)
    config = read_json(out / "config.json")["quantization_config"]
    assert result["quantization_config"] == config
    assert "lm_head" in config.pop("ignore")
    group = {"targets": ["Linear"], "format": f"{stored_as}-quantized"}
    group["weights"] = arguments(*weights)
    group["input_activations"] = activations and arguments(*activations, dynamic=True)
    assert config == {
        "quant_method": "compressed-tensors",
        "format": group["format"],
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
    }


@pytest.mark.parametrize(
    ("widths", "flags", "group", "ragged"),
    [
        ((256, 384), [], 128, 0),
        ((576, 1536), [], 64, 0),
        ((96, 128), [], 32, 0),
        ((48, 128), [], 128, 1),
        ((576, 1536), ["--skip", "layers.0"], 128, 0),
        ((576, 1536), ["--group-size", "128"], 128, 1),
        ((256, 384), ["--group-size", "32"], 32, 0),
    ],
)
def test_the_group_of_int4(tmp_path, out, widths, flags, group, ragged):
    weights = {down(n): normal(8, width) for n, width in enumerate(widths)}
    result = report("quantize", write_model(tmp_path / "in", weights), out, "--scheme=int4", *flags)
    assert result["scheme"] == {"name": "int4", "group_size": group, "chosen_by": "flag"}
    assert [*reasons(result).values()].count("ragged") == ragged
    assert read_tensors(out)[f"{down(1)}_scale"].shape == (8, widths[1] // group)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--scheme", "fp4"], "it takes fp8-block, fp8-row, int8, int4, nvfp4, mxfp4 or mxfp8"),
        (["--scheme", ""], "the name is empty"),
        (["--group-size", "64"], "needs a --scheme"),
        (["--scheme", "int4", "--group-size", "48"], "32, 64 or 128"),
        (["--scheme", "nvfp4", "--group-size", "32"], "nvfp4, which has groups of 16"),
        (["--scheme", "int8", "--group-size", "32"], "int8, which has no groups"),
        (["--scheme", "mxfp8", "--pow2-scales"], "only with fp8-block"),
        (["--scheme", "int4", "--convert-ragged"], "only with fp8-block"),
    ],
)
def test_an_option_that_means_nothing_is_refused(model, out, refused, flags, cause):
    refused(2, cause, "quantize", model, out, *flags)


@pytest.mark.parametrize(
    ("rows", "flags", "scheme"),
    [
        ((384, 384 - 1), [], "fp8-block"),
        ((384, 384 + 1), [], "fp8-row"),
        ((384, 384 + 1), ["--pow2-scales"], "fp8-block"),
        ((384, 384 + 1), ["--convert-ragged"], "fp8-block"),
        ((384, 384 + 1), ["--skip", "layers.1"], "fp8-row"),
        ((384, 128), ["--skip", "layers.0"], "fp8-block"),
    ],
)
def test_block_fp8_is_the_default_if_it_converts_half(tmp_path, rows, flags, scheme):
    shapes = {down(n): (count, 128) for n, count in enumerate(rows)}
    shapes["model.embed_tokens.weight"] = (9999, 128)
    command = ["quantize", write_shapes(tmp_path, shapes, model_type="llama"), "--dry-run", *flags]
    chosen_by = "default" if scheme == "fp8-block" else "fallback"
    assert report(*command)["scheme"] == {
        "name": scheme,
        "group_size": None,
        "chosen_by": chosen_by,
    }
    assert ("would convert less than half" in run(*command).stdout) == (scheme == "fp8-row")


def test_a_dry_run_gives_the_size_under_each_scheme(tmp_path):
    source = write_shapes(tmp_path / "in", llama_shapes(width=192), model_type="llama")
    sizes = {
        s["name"]: s["output_bytes"] for s in report("quantize", source, "--dry-run")["schemes"]
    }
    assert tuple(sizes) == SCHEMES
    assert sizes.pop("fp8-block") is None
    for scheme, size in sizes.items():
        run("quantize", source, tmp_path / scheme, "--scheme", scheme)
        assert size == sum(map(len, contents(tmp_path / scheme).values()))
    lines = [line.split() for line in run("quantize", source, "--dry-run").stdout.splitlines()]
    assert ["fp8-block", "refused"] in lines
    assert ["int4", f"{sizes['int4'] / 1000:.1f}", "kB"] in lines
    refusal = run("quantize", source, "--dry-run", "--scheme", "fp8-block", code=4).stderr
    assert "It converts with --scheme fp8-row, int8, int4, nvfp4, mxfp4 or mxfp8" in refusal


@pytest.mark.parametrize("largest", range(3))
def test_joined_layers_share_their_global_scale_across_shards(tmp_path, out, largest):
    weights = {name: normal(64, 128, seed=name) for name in ATTENTION}
    weights[ATTENTION[largest]][5, 5] = 100
    weights[ATTENTION[largest - 1 if largest else 2]].zero_()
    weights[LINEAR] = torch.zeros(64, 128, dtype=torch.bfloat16)
    source = write_model(tmp_path / "source", *({name: weights[name]} for name in weights))
    result = report("quantize", source, out, "--scheme", "nvfp4")
    assert [tensor["global_scale_of"] for tensor in result["tensors"]] == [0, 0, 0, 3, 4]
    tensors = read_tensors(out)
    assert_same_tensors(tensors, specified.model_of(weights, "nvfp4"))
    q, k, v, o, zeros = (tensors[f"{name}_global_scale"].item() for name in weights)
    assert q == k == v == pytest.approx(26.88)
    assert (o > 500, zeros) == (True, 1)


def test_the_joins_of_the_family_count_too(tmp_path, out):
    """No general rule knows that vLLM joins these."""
    names = [f"layers.{n}.self_attn.{leaf}.weight" for n in (0, 1) for leaf in ("to_q", "to_k")]
    weights = {name: normal(64, 128) * (n + 1) for n, name in enumerate(names)}
    source = write_model(tmp_path / "source", weights, config={"model_type": "cosmos3_omni"})
    run("quantize", source, out, "--scheme", "nvfp4")
    q, k, next_q, next_k = (read_tensors(out)[f"{name}_global_scale"].item() for name in names)
    assert q == k != next_q == next_k


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_a_value_that_is_not_finite_stops_every_scheme(tmp_path, out, refused, scheme, value):
    weight = normal(1280, 1024)
    weight[1111, 77] = value
    source = write_model(tmp_path / "source", {LINEAR: weight})
    refused(4, "an infinity at [1111, 77]", "quantize", source, out, "--scheme", scheme)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_single_file_reports_the_error_that_compare_finds(tmp_path, out, scheme):
    save_file({LINEAR: normal(128, 256)}, tmp_path / "in")
    result = report("quantize", tmp_path / "in", out, "--scheme", scheme)
    expected = relative_error(normal(128, 256), weight_in(load_file(out), LINEAR))
    assert result["tensors"][0]["relative_rms_error"] == pytest.approx(expected)
    assert report("compare", tmp_path / "in", out)["relative_rms_error"] == pytest.approx(expected)
    assert result["required_quantization_config"] is not None


@pytest.mark.parametrize("first", ["fp8-block", "fp8-row", "mxfp8"])
@pytest.mark.parametrize("scheme", ["fp8-block", "int4", "nvfp4"])
def test_an_fp8_model_converts_as_its_dequantization_does(model, out, tmp_path, first, scheme):
    run("quantize", model, tmp_path / "fp8", "--scheme", first)
    run("dequantize", tmp_path / "fp8", tmp_path / "bf16")
    flags = ["--scheme", scheme, "--skip", "layers.1"]
    result = report("quantize", tmp_path / "fp8", out, *flags)
    run("quantize", tmp_path / "bf16", tmp_path / "expected", *flags)
    assert_same_tensors(read_tensors(out), read_tensors(tmp_path / "expected"))
    assert read_json(out / "config.json") == read_json(tmp_path / "expected/config.json")
    assert read_tensors(out)[down(1)].dtype == torch.bfloat16
    assert named(result, "converted") == {down(0), down(2)}


@pytest.mark.parametrize(
    ("first", "flags", "cause"),
    [
        ("fp8-block", [], "With --scheme, an FP8 model is converted again"),
        ("int4", ["--scheme", "int8"], "not to FP8; convert the original, or run dequantize"),
        ("int8", ["--scheme", "int4"], "not to FP8"),
    ],
)
def test_rounding_again_is_refused_otherwise(model, out, tmp_path, refused, first, flags, cause):
    run("quantize", model, tmp_path / "first", "--scheme", first)
    refused(4, cause, "quantize", tmp_path / "first", out, *flags)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_gpu_writes_the_same_files(model, out, tmp_path, scheme):
    run("quantize", model, out, "--scheme", scheme, env=os.environ | {"HALQUANT_TARGET": "cuda"})
    run("quantize", model, tmp_path / "expected", "--scheme", scheme)
    assert contents(out) == contents(tmp_path / "expected")


def test_a_row_that_would_not_fit_a_band_is_kept(tmp_path):
    shapes = {down(0): (1, 1 << 22), down(1): (1, (1 << 22) + 32)}
    source = write_shapes(tmp_path, shapes, model_type="llama")
    for scheme, expected in [("int8", [None, "too_wide"]), ("mxfp8", [None, None])]:
        result = report("quantize", source, "--dry-run", "--scheme", scheme)
        assert [*reasons(result).values()] == expected


def test_a_name_that_is_taken_is_refused(tmp_path, out, refused):
    source = write_model(tmp_path / "in", {LINEAR: normal(8, 128)}, {f"{LINEAR}_shape": normal(2)})
    refused(4, "and so would another tensor", "quantize", source, out, "--scheme", "int4")
    sizes = {
        s["name"]: s["output_bytes"] for s in report("quantize", source, "--dry-run")["schemes"]
    }
    assert sizes["int4"] is None
    assert sizes["int8"] > 0
