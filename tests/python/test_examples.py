import inspect
import re
import runpy
from pathlib import Path

import formulas
import host_time
import kernel_time
import plain_pytorch
import pytest
import qat_distributed
import torch
from conftest import NEEDS_HOPPER
from support import Recorder, as_tuple

import halquant

QAT_PAGE = Path(__file__).parents[2] / "docs/qat.md"
FP8_PAGE = QAT_PAGE.with_name("fp8-training.md")


def test_quickstart(capsys):
    runpy.run_module("quickstart")
    assert capsys.readouterr().out == "[[ 1.  -2.   0.5]\n [ 3.   0.   7. ]]\n"


def test_quickstart_qat(capsys):
    runpy.run_module("quickstart_qat")
    losses = [float(line) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < 0.9 * losses[0]


def test_the_examples_of_the_qat_page_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", QAT_PAGE.read_text(), re.S):
        exec(code, names)
    tokens = names["tokens"]
    assert torch.equal(names["merged"](tokens).logits, names["plain"](tokens).logits)


def test_the_pages_give_the_signatures():
    found = dict(re.findall(r"^\| `(\w+)\((.+?)\)`", QAT_PAGE.read_text(), re.M))
    found |= re.findall(r"^\| `(\w+)\((.+?)\)`", FP8_PAGE.read_text(), re.M)
    public = set(halquant.nn.__all__) - {
        "FP8Linear",
        "FP8Report",
        "QATModule",
        "Quantizer",
        "Scheme",
    }
    assert public < found.keys()
    for name in public:
        actual, documented = (
            [(p.name, p.kind, p.default) for p in inspect.signature(one).parameters.values()]
            for one in (getattr(halquant.nn, name), eval(f"lambda {found[name]}: None"))
        )
        assert actual == documented


def test_the_example_of_the_fp8_page_runs():
    names = {}
    exec(*re.findall(r"```python\n(.*?)```", FP8_PAGE.read_text(), re.S), names)
    assert names["report"].converted == ["0", "2"]


def test_each_recipe_learns_as_bf16_does(device):
    import fp8_training

    flags = f"--device {device} --steps 24 --batch 2 --length 64 --width 128 --layers 1"
    curves = fp8_training.compare(fp8_training.parse(flags.split()))
    plain = curves.pop("bf16")
    assert plain[-1] < 0.9 * plain[0]
    assert len(curves) == 3
    for curve in curves.values():
        assert curve != plain
        assert curve == pytest.approx(plain, rel=0.02)


def test_finetuning_follows_plain_pytorch(smollm2, device):
    import qat_finetune

    options = qat_finetune.parse(f"--device {device} --steps 5 --batch 2 --length 48".split())
    options.model = smollm2
    ours, plain = qat_finetune.compare(options)
    qat_finetune.report(ours, plain)
    assert ours.held_out_before == plain.held_out_before
    assert ours.losses == pytest.approx(plain.losses, rel=0.01)
    gain = plain.held_out_before - plain.held_out_after
    assert abs(ours.held_out_after - plain.held_out_after) < 0.2 * gain
    assert ours.peak_bytes < plain.peak_bytes


def test_two_processes_give_the_losses_of_one(device):
    curves = qat_distributed.compare(device)
    alone = curves["one process"]
    assert alone[-1] < 0.9 * alone[0]
    assert {"DDP", "FSDP2", *(["FSDP2, loaded late"] if device == "cpu" else [])} < set(curves)
    for engine, curve in curves.items():
        assert curve == pytest.approx(alone, rel=1e-5), engine


@NEEDS_HOPPER
@pytest.mark.parametrize("sizes", [(256, 512, 384), (132, 384, 1024), (64, 256, 640)], ids=str)
@pytest.mark.parametrize(
    ("name", "blocks"),
    [("rowwise_linear", ["row", "row"]), ("blockwise_linear", [(1, 128), (128, 128)])],
)
def test_scaled_mm(name, blocks, sizes):
    import scaled_mm

    def uneven(rows, columns):
        """Its blocks differ in size, so that a scale in the wrong place would show."""
        tiles = torch.rand(-(-rows // 128), columns // 128) * 4 + 0.25
        spread = torch.kron(tiles, torch.ones(128, 128))[:rows] * (torch.rand(rows, 1) + 0.5)
        return (torch.randn(rows, columns) * spread).bfloat16()

    m, n, k = sizes
    inputs = uneven(m, k), uneven(n, k)
    on_gpu = [tensor.cuda() for tensor in inputs]
    with Recorder() as recorder:
        product = getattr(scaled_mm, name)(*on_gpu)
    working = [str(operator) for operator, _ in recorder.calls if not operator.is_view]
    assert working == ["halquant.quantize.default"] * 2 + ["aten._scaled_mm_v2.default"]

    product = product.cpu().double()
    a, b = (
        formulas.dequantize(*formulas.quantize(tensor, block=block), block, torch.float64)
        for tensor, block in zip(inputs, blocks, strict=True)
    )
    assert (product - a @ b.T).norm() < 2**-8 * product.norm()  # The product is narrowed to bf16.
    assert (product - inputs[0].double() @ inputs[1].double().T).norm() < 0.05 * product.norm()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_kernel_time_counts_the_functions_kernels_alone():
    x = torch.randn(8, 64, device="cuda")
    assert kernel_time.mean_microseconds(halquant.fp8_quant, x) > 0
    with pytest.raises(RuntimeError, match="no kernel"):
        kernel_time.mean_microseconds(lambda x: x, x)


def test_host_time_compares_like_with_like(capsys):
    for name, arguments in host_time.small_calls("cpu"):
        if formula := getattr(plain_pytorch, name, None):
            results = (as_tuple(call(*arguments)) for call in (getattr(halquant, name), formula))
            torch.testing.assert_close(*results, rtol=0, atol=0)

    host_time.main(["--device", "cpu", "--rounds", "1", "--backend", "eager"])
    rows = capsys.readouterr().out.splitlines()[1:]
    assert {row.split()[0] for row in rows} == set(halquant.__all__)


@pytest.mark.filterwarnings("ignore:You passed `quantization_config`")
def test_qat_beside_a_conversion(tmp_path, monkeypatch):
    import qat_export
    from test_nn_export import TOKENS, tiny

    tiny().save_pretrained(tmp_path)
    monkeypatch.setattr(qat_export, "load_batches", lambda _, count: TOKENS.repeat(count, 1, 1))
    options = qat_export.parse(["--model", str(tmp_path), "--steps", "3", "--device", "cpu"])
    floats, *rounded = (qat_export.run(options, kind)[0] for kind in qat_export.RUNS)
    assert len(floats) == 6
    assert floats["published, converted to int4"] != floats["published"]
    assert all(loss < floats["published"] - 0.1 for one in rounded for loss in one.values())
