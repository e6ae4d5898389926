"""What `quantize` makes of a folder that it accepts."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from checkpoints import (
    BLOCK_FP8,
    FP8,
    GENERIC,
    INDEX,
    LINEAR,
    PROGRAM,
    contents,
    edit_json,
    named,
    normal,
    read_json,
    read_tensors,
    report,
    run,
    same_bytes,
    shard_name,
    write_model,
    write_shapes,
    write_zeros,
)
from formats import SCHEMES
from safetensors import safe_open
from safetensors.torch import load_file


def test_gives_shards_index_config_and_copies(model, out):
    before = contents(model)
    run("quantize", model, out)
    assert contents(model) == before
    after = contents(out)
    assert after.keys() == before.keys()
    for name in ("tokenizer.json", "docs/card.md"):
        assert after[name] == before[name]

    tensors, originals = read_tensors(out), read_tensors(model)
    for name in ("model.embed_tokens.weight", "model.norm.weight"):
        assert same_bytes(tensors[name], originals[name])
    shards = {path.name: load_file(path) for path in out.glob("*.safetensors")}
    index = read_json(out / INDEX)
    assert index["weight_map"] == {name: file for file in shards for name in shards[file]}
    assert index["metadata"] == {"total_size": sum(tensor.nbytes for tensor in tensors.values())}
    assert {name: (t.dtype, t.shape) for name, t in shards[shard_name(2)].items()} == {
        "model.layers.1.mlp.down_proj.weight": (FP8, (128, 256)),
        "model.layers.1.mlp.down_proj.weight_scale_inv": (torch.float32, (1, 2)),
    }
    with safe_open(out / shard_name(1), "pt") as shard:
        assert shard.metadata() == {"format": "pt"}
    settings = read_json(out / "config.json")["quantization_config"]
    for skip_list in ("ignored_layers", "modules_to_not_convert"):
        assert {"lm_head", "model.embed_tokens"} <= {*settings.pop(skip_list)}
    assert settings == {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
    }


def test_the_single_file_wins_over_a_stale_index(tmp_path, out):
    source = write_model(tmp_path / "source", {LINEAR: normal(128, 128)})
    (source / INDEX).write_text('{"weight_map": {"fc.weight": "gone.safetensors"}}')
    assert f"Left out: {INDEX}" in run("quantize", source, out).stdout
    assert contents(out).keys() == {"config.json", "model.safetensors"}


def test_takes_any_path(model, tmp_path):
    odd = "части/मॉडल 1.safetensors"
    (model / "части").mkdir()
    (model / shard_name(2)).rename(model / odd)
    name = "model.layers.1.mlp.down_proj.weight"
    edit_json(model / INDEX, lambda index: index["weight_map"].update({name: f"./{odd}"}))
    (model / os.fsdecode(b"caf\xe9 \x1b[2J")).write_text("Latin-1")
    source, out = model.rename(tmp_path / "my 模型"), tmp_path / "new folder/نموذج 🙂"
    assert "\x1b" not in run("quantize", source, "--dry-run").stdout
    assert report("quantize", f"{source}/", f"{out}/")["output"] == f"{out}/"
    assert contents(out).keys() == contents(source).keys()
    assert read_json(out / INDEX)["weight_map"][f"{name}_scale_inv"] == odd


def test_ragged_layers_are_kept_and_reported_unless_asked_for(tmp_path, out):
    tensors = {"l.0.a.weight": normal(128, 128), "l.0.b.weight": normal(192, 128)}
    tensors["l.0.experts.gate_up_proj"] = normal(2, 128, 256)
    source = write_model(tmp_path / "source", tensors)
    text = run("quantize", source, out, *BLOCK_FP8, *GENERIC).stdout
    assert "192x128  kept: ragged" in text
    assert "2x128x256  kept: unknown fused layout" in text
    assert same_bytes(read_tensors(out)["l.0.b.weight"], tensors["l.0.b.weight"])
    run("quantize", source, out, "--convert-ragged", "--overwrite", *GENERIC)
    assert read_tensors(out)["l.0.b.weight_scale_inv"].shape == (2, 1)


def test_power_of_two_scales(model, out):
    run("quantize", model, out, "--pow2-scales")
    assert read_json(out / "config.json")["quantization_config"]["scale_fmt"] == "ue8m0"
    scales = read_tensors(out)["model.layers.0.mlp.down_proj.weight_scale_inv"]
    assert scales.dtype == torch.float32
    assert (scales.frexp().mantissa == 0.5).all()


def test_skip_can_be_repeated_anywhere_on_the_line(model, out):
    result = report("quantize", "--skip", "layers.0", model, "--skip", "layers.[2-9]", out)
    assert named(result, "converted") == {"model.layers.1.mlp.down_proj.weight"}


def test_threads_do_not_change_the_bytes(tmp_path):
    source = write_model(tmp_path / "source", {LINEAR: normal(2048, 1280)})
    for threads in ("1", "7"):
        run("quantize", source, tmp_path / threads, "--threads", threads)
    assert contents(tmp_path / "1") == contents(tmp_path / "7")


def test_a_dry_run_writes_nothing_and_knows_the_sizes(model, out):
    dry = report("quantize", model, out, "--dry-run")
    assert "would become" in run("quantize", model, "--dry-run").stdout
    assert not out.exists()
    real = report("quantize", model, out)
    sizes = {name: len(data) for name, data in contents(out).items() if data is not None}
    assert {file["name"]: file["output_bytes"] for file in dry["files"]} == sizes
    assert dry["output_bytes"] == sum(sizes.values())
    assert real == dry | {"dry_run": False, "seconds": real["seconds"], "schemes": None}


def test_the_json_report_has_its_documented_members(model, out):
    result = report("quantize", model, out)
    assert " ".join(result) == (
        "format_version command input output dry_run target seconds input_bytes output_bytes "
        "family scheme quantization_config required_quantization_config schemes files left_out "
        "links_outside removed tensors"
    )
    assert result["format_version"] == 1
    assert result["quantization_config"] == read_json(out / "config.json")["quantization_config"]
    assert result["tensors"][0] == {
        "name": "model.embed_tokens.weight",
        "file": shard_name(1),
        "dtype": "BF16",
        "shape": [10, 128],
        "action": "kept",
        "reason": "embedding",
        "global_scale_of": None,
        "relative_rms_error": None,
    }
    single = report("quantize", model / shard_name(2), out / "one")
    assert single["tensors"][0]["relative_rms_error"] == pytest.approx(0.026, abs=0.002)


def peak_megabytes(*arguments):
    # Through a small process: a child starts with the peak of its parent, which has PyTorch loaded.
    script = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    command = [sys.executable, "-S", "-c", script, PROGRAM, *arguments]
    return int(subprocess.check_output(command)) * 1024 / 1e6


def test_memory_stays_below_the_size_of_one_tensor_on_any_number_of_threads(tmp_path, out):
    source = write_model(tmp_path / "source", {})
    write_zeros(source / "model.safetensors", {LINEAR: (8192, 32768)})  # 537 MB
    assert peak_megabytes("quantize", source, out, "--threads", "1024") < 256
    assert peak_megabytes("compare", source, out, "--threads", "1024") < 256
    (out / "model.safetensors").unlink()


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("model_type", ["llama", "llama4"])
def test_memory_does_not_grow_with_a_tensor_ten_times_larger(tmp_path, out, scheme, model_type):
    peaks = []
    for count in (1, 10):
        shapes = {LINEAR: (count * 2048, 4096)}
        if model_type == "llama4":
            module = "language_model.model.layers.0.feed_forward.experts"
            shapes = {f"{module}.gate_up_proj": (count, 2048, 4096)}
            shapes[f"{module}.down_proj"] = (count, 2048, 2048)
        source = write_shapes(tmp_path / "source", shapes, model_type=model_type)
        flags = ["--scheme", scheme, "--threads", "1", "--overwrite"]
        peaks.append(peak_megabytes("quantize", source, out, *flags))
    shutil.rmtree(out)
    assert peaks[1] < peaks[0] + 4


def test_memory_holds_the_headers_of_the_largest_models(tmp_path, out):
    source = write_model(tmp_path / "source", {})
    (source / "model.safetensors").unlink()
    weight_map = {}
    for layer in range(64):
        names = [f"model.layers.{layer}.mlp.experts.{n}.down_proj.weight" for n in range(1600)]
        write_zeros(source / shard_name(layer), dict.fromkeys(names, (1, 1)))
        weight_map |= dict.fromkeys(names, shard_name(layer))
    (source / INDEX).write_text(json.dumps({"weight_map": weight_map}, indent=2))
    (source / "config.json").write_text('{"model_type": "qwen3_moe"}')
    assert peak_megabytes("quantize", source, out, "--convert-ragged", "--json") < 256
