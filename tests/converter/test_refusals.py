"""Each refusal has its exit code, names the file and the cause, and changes nothing."""

import fcntl
import os

import pytest
import torch
from checkpoints import (
    INDEX,
    LINEAR,
    STAGING,
    edit_json,
    normal,
    report,
    run,
    shard_name,
    write_header,
    write_model,
)
from safetensors.torch import save_file

LAST = shard_name(3)


def bytes_at(start, end, shape=None):
    return {"dtype": "U8", "shape": shape or [end - start], "data_offsets": [start, end]}


DAMAGE = {
    "is truncated": lambda path: os.truncate(path, path.stat().st_size - 1),
    "is a Git LFS pointer": lambda path: path.write_text("version https://git-lfs.github.com/"),
    'tensor "b" overlaps': lambda p: write_header(p, {"a": bytes_at(0, 4), "b": bytes_at(2, 6)}, 6),
    'is truncated: tensor "a" ends 5 bytes past': lambda p: write_header(
        p, {"a": bytes_at(0, 9)}, 4
    ),
    'tensor "a" has a shape whose size overflows': lambda path: write_header(
        path, {"a": bytes_at(0, 0, [2**40, 2**40])}, 0
    ),
    "is missing": lambda path: path.unlink(),
    "cannot open: No such file": lambda path: (path.unlink(), path.symlink_to("gone")),
    'lacks tensor "model.layers.2': lambda path: write_header(path, {"a": bytes_at(0, 1)}, 1),
    'tensor "model.embed_tokens.weight" is also in': lambda path: write_header(
        path, {"model.embed_tokens.weight": bytes_at(0, 1)}, 1
    ),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_last_shard_stops_every_command_before_any_work(model, out, refused, cause):
    DAMAGE[cause](model / LAST)
    for command in ("quantize", "dequantize", "compare"):
        refused(3, f"{model / LAST}: {cause}", command, model, out)


@pytest.mark.parametrize(
    "name", ["../x.safetensors", "docs/../../x.safetensors", "{root}/x.safetensors"]
)
def test_an_index_that_points_outside(model, out, tmp_path, refused, name):
    save_file({"x.weight": normal(128, 128)}, tmp_path / "x.safetensors")
    entry = {"x.weight": name.format(root=tmp_path)}
    edit_json(model / INDEX, lambda index: index["weight_map"].update(entry))
    refused(3, f"{INDEX}: points outside the folder", "quantize", model, out)


@pytest.mark.parametrize("name", ["", None, 3, f"{LAST}\0"])
def test_an_index_without_a_file_name(model, out, refused, name):
    edit_json(model / INDEX, lambda index: index["weight_map"].update(x=name))
    refused(3, f'{INDEX}: gives no file name for tensor "x"', "quantize", model, out)


def test_a_folder_that_is_no_model(model, out, refused):
    (model / "docs/loop").symlink_to("..")
    refused(3, "docs/loop: is a link to a folder that holds it", "quantize", model, out)
    (model / "config.json").unlink()
    refused(3, "config.json: is missing", "quantize", model, out)
    (model / INDEX).rename(model / "pytorch_model.bin.index.json")
    refused(3, "PyTorch's format", "quantize", model, out)


def test_a_broken_link_among_the_other_files(model, out, refused):
    (model / "vocab.json").symlink_to("gone")
    refused(3, "vocab.json: cannot open", "quantize", model, out)


def test_a_model_that_is_already_quantized(model, out, tmp_path, refused):
    fp8 = tmp_path / "fp8"
    run("quantize", model, fp8)
    refused(4, "config.json: the model is already quantized", "quantize", fp8, out)
    (fp8 / "config.json").write_text("{}")
    refused(4, f"{shard_name(1)}: is already quantized", "quantize", fp8, out)
    nested = {"quantization_config": {"quant_method": "awq"}}
    edit_json(model / "config.json", lambda config: config.update(text_config=nested))
    refused(4, '"quantization_config" for "awq"', "quantize", model, out)


def test_nothing_to_convert(model, out, tmp_path, refused):
    ragged = write_model(tmp_path / "ragged", {LINEAR: normal(576, 576)})
    refused(4, "whole blocks): 1. It converts with", "quantize", ragged, out, "--scheme=fp8-block")
    refused(4, "nothing to convert", "quantize", model, out, "--skip", "mlp")
    refused(4, "holds no quantized tensor", "dequantize", model, out)


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
@pytest.mark.parametrize("name", [LINEAR.replace("0", "1"), "lm_head.weight", "l.0.experts.w2"])
def test_the_first_nan_or_infinity_is_named(tmp_path, out, refused, name, value):
    weight = normal(2048, 1024)
    weight[700, 5] = weight[2000, 1] = value
    source = write_model(tmp_path / "source", {LINEAR: normal(128, 128), name: weight})
    cause = f'model.safetensors: tensor "{name}" holds a NaN or an infinity at [700, 5]'
    refused(4, cause, "quantize", source, out)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("mlp.down_proj.bias", torch.nan, "a NaN or an infinity"),
        ("mlp.down_proj.bias", torch.inf, "a NaN or an infinity"),
        ("mixer.A_log", torch.nan, "a NaN"),
    ],
)
def test_a_nan_in_any_tensor_is_named(tmp_path, out, refused, name, value, cause):
    tensor = normal(128)
    tensor[5] = value
    source = write_model(tmp_path / "source", {LINEAR: normal(128, 128), name: tensor})
    refused(4, f'tensor "{name}" holds {cause} at [5]', "quantize", source, out)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("a.weight", torch.float8_e5m2),
        ("a.weight", torch.int8),
        ("a.qweight", torch.int32),
        ("a.weight_scale_inv", torch.float32),
    ],
)
def test_the_tensors_of_other_quantizers(tmp_path, out, refused, name, dtype):
    tensors = {LINEAR: normal(128, 128), name: torch.zeros(2, 2).to(dtype)}
    refused(4, "is already quantized", "quantize", write_model(tmp_path / "source", tensors), out)


def test_the_learned_scales_of_the_first_release(tmp_path, out, refused):
    tensors = {LINEAR: normal(128, 128), LINEAR.replace("weight", "scale"): normal(128)}
    refused(4, "unswap_linears", "quantize", write_model(tmp_path / "source", tensors), out)


@pytest.mark.parametrize(
    ("members", "cause"), [(20_000, "the limit of 10000"), (3_000_000, "the limit is 16000000")]
)
def test_a_config_past_its_limits(model, out, refused, members, cause):
    (model / "config.json").write_text("{" + '"a":1,' * members + '"b":2}')
    refused(3, cause, "quantize", model, out)


def test_wrong_flags(model, out, refused):
    refused(2, "'*_proj'", "quantize", model, out, "--skip", "proj")
    refused(2, '--family "lama" is unknown', "quantize", model, out, "--family", "lama")
    refused(2, '--skip "layer.0" matches no tensor', "quantize", model, out, "--skip", "layer.0")
    refused(2, "--threads", "quantize", model, out, "--threads", "0")
    refused(2, "--skip", "dequantize", model, out, "--skip", "mlp")
    refused(2, "B is required", "compare", model)


def test_an_output_that_exists(model, out, refused):
    out.write_text("a file")
    refused(5, "out: is not a folder", "quantize", model, out, "--overwrite")
    out.unlink()
    out.mkdir()
    run("quantize", model, out)
    refused(5, "out: already exists and is not empty; --overwrite", "quantize", model, out)
    (out / "tokenizer.json").unlink()
    (out / "tokenizer.json").mkdir()
    refused(5, "tokenizer.json: is a folder", "quantize", model, out, "--overwrite")


def test_an_output_that_would_touch_the_input(model, out, tmp_path, refused):
    def check(output, source=model):
        refused(
            5, "the input, which is never written to", "quantize", source, output, "--overwrite"
        )

    (tmp_path / "link").symlink_to(model)
    for output in (model, model / "fp8", model / "docs/../new/fp8", tmp_path / "link/fp8"):
        check(output)

    out.mkdir()
    (out / "docs").symlink_to(model / "docs")
    check(out)
    (out / "docs").unlink()

    (model / LAST).rename(out / "model.safetensors")  # which a finished run would clear away
    (model / LAST).symlink_to(out / "model.safetensors")
    check(out)

    (out / STAGING).mkdir()
    (out / "model.safetensors").rename(out / STAGING / "blob")
    (model / LAST).unlink()
    (model / LAST).symlink_to(out / STAGING / "blob")
    check(out)


def test_an_output_that_another_run_is_writing(model, out, refused):
    out.mkdir()
    descriptor = os.open(out, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    refused(5, "another run", "quantize", model, out, "--overwrite")
    os.close(descriptor)


def test_an_error_as_json(model, out):
    (model / LAST).unlink()
    assert report("quantize", model, out, code=3) == {
        "format_version": 1,
        "command": "quantize",
        "error": {"exit_code": 3, "message": f"{model / LAST}: is missing, but {INDEX} names it"},
    }
