"""The program works in bands on many threads, and gives the bytes of one call to the library."""

import pytest
import torch
from checkpoints import GENERIC, LINEAR, normal, read_tensors, run, same_bytes, write_model

import halquant

# One block, ragged both ways, several bands, and rows that are too wide for one band.
SHAPES = [(128, 128), (129, 508), (1300, 1024), (130, 32768 + 131)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("rule", "flags"), [("multiply", []), ("pow2", ["--pow2-scales"])])
def test_tensors_equal_the_python_package(tmp_path, out, dtype, rule, flags):
    weights = {f"l.{n}.fc.weight": normal(*shape, dtype=dtype) for n, shape in enumerate(SHAPES)}
    weights["l.2.fc.weight"][:128, :128] = 0
    weights["l.2.fc.weight"][128:256] *= 1e-6
    source = write_model(tmp_path / "source", *({name: weights[name]} for name in weights))
    run("quantize", source, out, "--convert-ragged", *GENERIC, *flags)
    run("dequantize", out, tmp_path / "back")

    converted, back = read_tensors(out), read_tensors(tmp_path / "back")
    for name, weight in weights.items():
        codes, scales = halquant.quantize(weight, "e4m3", (128, 128), rule)
        assert same_bytes(converted[name], codes), name
        assert same_bytes(converted[f"{name}_scale_inv"], scales), name
        assert same_bytes(back[name], halquant.dequantize(codes, scales, (128, 128))), name


def test_the_largest_weight_comes_back_finite(tmp_path, out):
    weight = torch.full((128, 128), torch.finfo(torch.bfloat16).max, dtype=torch.bfloat16)
    run("quantize", write_model(tmp_path / "source", {LINEAR: weight}), out, "--pow2-scales")
    run("dequantize", out, tmp_path / "back")
    assert same_bytes(read_tensors(tmp_path / "back")[LINEAR], weight)
