import pytest
import torch
from checkpoints import normal, read_tensors, relative_error, report, restored, run, write_model
from safetensors.torch import save_file


def test_errors_equal_pytorchs_and_come_worst_first(tmp_path):
    noise = {"small": 0.01, "none": 0, "large": 0.5, "medium": 0.1}
    a = {name: normal(700, 1000, dtype=torch.float16, seed=name) for name in noise}
    b = {name: a[name].float() + noise[name] * normal(700, 1000) for name in noise}
    shards = [{name: tensor} for name, tensor in a.items()]
    save_file(b, tmp_path / "b")
    paths = write_model(tmp_path / "a", *shards), tmp_path / "b"

    result = report("compare", *paths)
    order = ["large", "medium", "small", "none"]
    assert result["tensors"] == [
        {
            "name": name,
            "a": {"dtype": "F16", "shape": [700, 1000]},
            "b": {"dtype": "F32", "shape": [700, 1000]},
            "mismatch": None,
            "relative_rms_error": pytest.approx(relative_error(a[name], b[name])),
            "largest_difference": pytest.approx((b[name] - a[name]).abs().max().item()),
        }
        for name in order
    ]
    overall = relative_error(torch.stack([*a.values()]), torch.stack([*b.values()]))
    assert result["relative_rms_error"] == pytest.approx(overall)
    assert report("compare", *paths, "--threads", "1") == result
    lines = run("compare", *paths).stdout.splitlines()
    assert [line.split()[0] for line in lines[1:5]] == order
    assert "Tensors: 4, of which 1 are equal" in lines[-1]


def test_fp8_counts_with_its_scales(model, out):
    run("quantize", model, out)
    before, after = read_tensors(model), read_tensors(out)
    tensors = report("compare", model, out)["tensors"]
    assert {tensor["name"] for tensor in tensors} == before.keys()
    name = tensors[0]["name"]
    expected = relative_error(before[name], restored(after[name], after[f"{name}_scale_inv"]))
    assert tensors[0]["relative_rms_error"] == pytest.approx(expected)
    assert report("compare", out, out)["relative_rms_error"] == 0


def test_tensors_that_do_not_match_come_first_and_fail(tmp_path):
    ones = torch.ones(2)
    pairs = {
        "only_in_a": (ones, None),
        "only_in_b": (None, ones),
        "shapes_differ": (ones, ones[None]),
        "dtypes_differ": (ones, ones.int()),
        "bytes_differ": (torch.tensor([2**60]), torch.tensor([2**60 + 1])),
        "not_finite": (ones, torch.tensor([1, torch.nan])),
        "a mask": (
            torch.tensor([-torch.inf, torch.nan, 2]),
            torch.tensor([-torch.inf, torch.nan, 3]),
        ),
        "equal integers": (ones.int(), ones.int()),
        "from zero": (ones * 0, ones),
    }
    for side in (0, 1):
        tensors = {
            name: pair[side].clone() for name, pair in pairs.items() if pair[side] is not None
        }
        save_file(tensors, tmp_path / str(side))
    tensors = report("compare", tmp_path / "0", tmp_path / "1", code=7)["tensors"]
    rows = [
        (tensor["name"], tensor["mismatch"], tensor["relative_rms_error"]) for tensor in tensors
    ]
    assert rows == [
        *((name, name, None) for name in sorted(list(pairs)[:6])),
        ("from zero", None, None),
        ("a mask", None, 0.5),
        ("equal integers", None, 0),
    ]
