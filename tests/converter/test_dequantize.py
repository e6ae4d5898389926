"""`dequantize` on checkpoints as other tools lay them out."""

import math

import pytest
import torch
from checkpoints import (
    FP8,
    INDEX,
    normal,
    read_json,
    read_tensors,
    restored,
    run,
    same_bytes,
    shard_name,
    write_model,
)
from safetensors.torch import load_file, save_file


def codes_of(*shape, dtype=FP8):
    return (normal(*shape, dtype=torch.float32) * 50).to(dtype)


def scales_for(shape, block, dtype=torch.float32):
    grid = (*shape[:-2], math.ceil(shape[-2] / block[0]), math.ceil(shape[-1] / block[1]))
    return normal(*grid, dtype=torch.float32).exp().to(dtype)


def config_with(**settings):
    return {"quantization_config": settings}


@pytest.mark.parametrize(
    ("shape", "block", "code_dtype", "scale_dtype", "scale_name"),
    [
        ((576, 200), (128, 128), FP8, torch.float32, "fc.weight_scale_inv"),
        ((192, 256), (128, 128), FP8, torch.bfloat16, "fc.weight_scale_inv"),
        ((256, 256), (128, 128), torch.float8_e5m2, torch.float16, "fc.weight_scale"),
        ((256, 384), (128, 128), FP8, torch.float8_e8m0fnu, "fc.scale"),
        ((100, 100), (64, 64), FP8, torch.float32, "fc.weight_scale_inv"),
        ((7, 96), (1, 32), FP8, torch.float32, "fc.weight_scale_inv"),
        ((3, 200, 1100), (128, 128), FP8, torch.float32, "fc.weight_scale_inv"),
        ((3, 600_000), (2, 100), FP8, torch.float32, "fc.weight_scale_inv"),  # bands split blocks
        ((0, 128), (128, 128), FP8, torch.float32, "fc.weight_scale_inv"),
    ],
)
def test_equals_pytorch(tmp_path, out, shape, block, code_dtype, scale_dtype, scale_name):
    codes, scales = codes_of(*shape, dtype=code_dtype), scales_for(shape, block, scale_dtype)
    tensors = {"fc.weight": codes, scale_name: scales, "fc.bias": normal(3, dtype=torch.float32)}
    source = write_model(tmp_path / "source", tensors, config=config_with(weight_block_size=block))
    run("dequantize", source, out)
    result = read_tensors(out)
    assert result.keys() == {"fc.weight", "fc.bias"}
    assert same_bytes(result["fc.weight"], restored(codes, scales, block).bfloat16())
    assert same_bytes(result["fc.bias"], tensors["fc.bias"])


@pytest.mark.parametrize(
    ("stored", "block"),
    [
        ((), (256, 384)),
        ((256,), (1, 384)),
        ((256, 1), (1, 384)),
        ((2, 1, 3, 1), (128, 128)),
        ((4, 6), (64, 64)),
    ],
)
def test_a_single_file_needs_no_config(tmp_path, out, stored, block):
    codes, scales = codes_of(256, 384), scales_for((256, 384), block)
    save_file({"fc.weight": codes, "fc.weight_scale": scales.reshape(stored)}, tmp_path / "in")
    run("dequantize", tmp_path / "in", out)
    assert same_bytes(load_file(out)["fc.weight"], restored(codes, scales, block).bfloat16())


def test_scales_in_another_shard_and_a_nested_config(tmp_path, out):
    name = "l.0.experts.gate_up_proj"
    codes, scales = codes_of(2, 100, 64), scales_for((2, 100, 64), (32, 32))
    groups = {"group_0": {"weights": {"block_structure": [32, 32]}}}
    source = write_model(
        tmp_path / "source",
        {name: codes, "l.0.norm.scale": normal(4)},
        {f"{name}_scale": scales, "l.0.experts.input_scale": torch.tensor(1.0)},
        config={"text_config": config_with(config_groups=groups) | {"a": 1}, "b": 2},
    )
    run("dequantize", source, out)
    assert same_bytes(read_tensors(out)[name], restored(codes, scales, (32, 32)).bfloat16())
    assert read_json(out / "config.json") == {"text_config": {"a": 1}, "b": 2}
    assert read_json(out / INDEX) == {
        "metadata": {"total_size": 2 * (codes.numel() + 4)},
        "weight_map": dict.fromkeys([name, "l.0.norm.scale"], shard_name(1, 2)),
    }
    assert not (out / shard_name(2, 2)).exists()


@pytest.mark.parametrize(
    ("others", "code", "cause"),
    [
        ({}, 4, '"fc.weight" is F8_E4M3, but not a matrix with scales'),
        (
            {"fc.weight_scale_inv": torch.ones(3, 2)},
            3,
            "3x2, which does not fit a weight of 256x384",
        ),
        ({"fc.weight_scale_inv": torch.ones(2, 3).int()}, 4, "unsupported dtype I32"),
        ({"fc.weight_scale_inv": torch.full((2, 3), torch.nan)}, 4, '"fc.weight" holds a NaN'),
        (
            {"fc.weight_scale_inv": torch.ones(2, 3), "b.weight": torch.ones(2, 2).char()},
            4,
            '"b.weight" (I8) belongs to a quantization that is not supported',
        ),
    ],
)
def test_refuses_what_it_would_get_wrong(tmp_path, out, others, code, cause):
    source = write_model(tmp_path / "source", {"fc.weight": codes_of(256, 384)} | others)
    assert cause in run("dequantize", source, out, code=code).stderr
    assert not out.exists()
