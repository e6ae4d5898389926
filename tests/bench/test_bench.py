import json
import re
import subprocess
import sys

import pytest
import torch
import workloads
from running import BUILD, CPU_INFO, ROOT, script

from bench import results
from bench.peers import contest, peers, torchao_peers
from bench.peers.formulas import FORMULAS
from bench.server import Refused, Server

PROGRAM = BUILD / "bin/halquant_bench"
WITH_TORCHAO_CASTS = "quantize_(mx|nv|int4|tensor(?!_with))|global_scale"


@pytest.fixture(scope="module")
def server():
    with Server(PROGRAM, "x86_64") as running:
        yield running


@pytest.fixture(scope="module")
def listed(server):
    return server.ask("benchmarks")["benchmarks"]


def test_every_operator_is_listed_large_and_tiny(listed):
    for groups in (["memory", "experts"], ["call"]):
        assert {w["operator"] for w in listed if w["group"] in groups} == set(workloads.OPERATORS)
    assert len({workload["name"] for workload in listed}) == len(listed)


def test_only_hifloat8_and_counts_have_no_peer():
    missing = {name for name in workloads.OPERATORS.keys() - FORMULAS if "_counts_" not in name}
    assert missing == {"quantize_row_hif8", "rms_norm_quant_hif8"}


@pytest.mark.parametrize("shape", [(128, 256), (131, 387)], ids=str)
@pytest.mark.parametrize("name", FORMULAS)
def test_the_peers_compute_the_same_thing(name, shape):
    operator = workloads.OPERATORS[name]
    rows, columns = shape
    columns += -columns % operator.columns_multiple
    inputs = operator.inputs(workloads.values(torch.bfloat16, (rows, columns)))
    expected = list(operator.outputs(*inputs))
    for function in (FORMULAS[name], peers.eager(name, inputs).function):
        outputs = function(*(tensor.clone() for tensor in inputs))
        assert [output.dtype for output in outputs] == [output.dtype for output in expected]
        # Only what depends on the order of a sum may differ, and then by little.
        exact = 1 if name.startswith("qat") else 0 if name.startswith("rms") else len(outputs)
        rounded_apart = rows * columns // 1000 if re.match("(add_)?norm", name) else 0
        assert contest.count_differing(outputs[:exact], expected[:exact]) <= rounded_apart
        for found, wanted in zip(outputs[exact:], expected[exact:], strict=True):
            error = found.double().flatten() - wanted.double().flatten()
            assert error.norm() <= 2e-3 * wanted.double().norm()


@pytest.mark.parametrize("name", workloads.OPERATORS)
def test_torchaos_casts_compute_nearly_the_same_thing(name):
    operator = workloads.OPERATORS[name]
    inputs = operator.inputs(workloads.values(torch.bfloat16, (131, 384)))
    peer = torchao_peers.cast(name, inputs)
    assert (peer is not None) == bool(re.search(WITH_TORCHAO_CASTS, name))
    if peer is not None:
        expected = operator.outputs(*inputs)
        differing = contest.count_differing(peer.comparable(peer.function(*inputs)), expected)
        # These multiply by reciprocals where we divide, or the reverse; for int4, in bf16.
        inexact = re.match("quantize_(nvfp4|int4|tensor_measured)", name)
        assert differing <= (expected[0].numel() // 20 if inexact else 0)


def test_the_usual_shape_can_have_other_rows():
    """Through the entry point that needs no build."""
    flags = ["--list", "--target=x86_64", "--filter=^memory/.*/(global_scale|qat_group_32)/"]
    command = [sys.executable, "-m", "tools.bench", *flags]
    names = subprocess.check_output([*command, "--rows=300"], cwd=ROOT, text=True).split()
    assert [name.split("/")[4] for name in names] == ["300x7168", "38344x2048"]
    refused = subprocess.run([*command, "--rows=0"], cwd=ROOT, capture_output=True, text=True)
    assert (refused.returncode, "--rows must be from 1" in refused.stderr) == (1, True)


@pytest.mark.parametrize(
    ("operator", "moved"),
    [
        ("quantize_tensor_measured", 2 * 256 + 128 + 4),
        ("quantize_nvfp4_swizzled", 256 + 4 + 64 + 128 * 8),
    ],
)
def test_the_bytes_count_a_second_read_and_padding(server, listed, operator, moved):
    workload = next(w for w in listed if w["group"] == "call" and w["operator"] == operator)
    assert server.ask("time", name=workload["name"])["bytes"] == moved


def test_a_wrong_value_of_ours_is_counted(server, listed, monkeypatch):
    monkeypatch.setattr(contest, "PEERS", {})
    workload = next(w for w in listed if w["group"] == "call" and w["operator"] == "fp8_quant")
    scales, codes = server.ask("outputs", name=workload["name"])["attached"]
    assert contest.run(workload, [scales, codes]) == {
        "values": 129,
        "contenders": {"halquant": {"differing": 0}},
    }
    scales[0] ^= 1
    scales[1] ^= 1
    codes[77] ^= 0x80
    assert contest.run(workload, [scales, codes]) == {
        "values": 129,
        "contenders": {"halquant": {"differing": 2}},
    }


def test_a_peer_that_fails_is_reported_as_skipped(server, listed, monkeypatch):
    monkeypatch.setattr(contest, "PEERS", {"broken": lambda *_: peers.Peer(lambda x: x.no_such)})
    workload = next(w for w in listed if w["group"] == "call" and w["operator"] == "encode")
    contenders = contest.run(workload, None)["contenders"]
    assert contenders["broken"]["skipped"].startswith("AttributeError")


@pytest.mark.skipif(torch.cuda.is_available(), reason="this GPU works")
def test_a_gpu_that_pytorch_cannot_use_only_skips_the_peers(server, listed):
    workload = next(w for w in listed if w["group"] == "call" and w["operator"] == "quantize_int4")
    outputs = server.ask("outputs", name=workload["name"])["attached"]
    contenders = contest.run(workload | {"target": "cuda_sm89"}, outputs)["contenders"]
    assert contenders.pop("halquant") == {"differing": 0}
    assert [list(result) for result in contenders.values()] == [["skipped"]] * len(contest.PEERS)


def test_a_run_with_the_peers(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "1")  # Saves a trial build for each ISA.
    path = tmp_path / "a run.json"
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCH_LOGS", "torch._inductor.codecache")
    wanted = "^call/.*/(encode|quantize_row_hif8)/|^decode/.*/add_norm_row/bf16/1x4096"
    printed = script("bench", path, "--target=x86_64", "--filter", wanted, "--values", "^call")
    # The workers have compiled both formulas, and the timed run finds them.
    assert printed.count("fx graph cache hit") == (2 if contest.ALL_THREADS > 1 else 0)
    assert "over torch.compile's in 1 cells" in printed
    run = results.load(path)
    assert (run["name"], list(run["hardware"])) == ("a run", ["x86_64"])
    assert run["versions"]["torch"] == torch.__version__.partition("+")[0]
    hif8, encode, cell = run["rows"]
    assert hif8["contenders"]["torch.compile"] == {"skipped": "PyTorch has no HiFloat8"}
    assert (encode["bytes"], encode["values"]) == (3 * 128, 128)
    assert encode["kernels"] == ["encode_bf16_to_e4m3_any"]
    assert encode["host_seconds"] > 0
    assert list(encode["contenders"]) == ["halquant", "PyTorch eager", "torch.compile"]
    assert all(
        one["seconds"] > 0 and one["differing"] == 0 for one in encode["contenders"].values()
    )
    assert encode["contenders"]["torch.compile"]["vectorized"] is True
    assert (cell["calls"], "values" in cell) == (20, False)
    assert list(cell["contenders"]) == list(encode["contenders"])
    assert all(one["seconds"] > 0 and "differing" not in one for one in cell["contenders"].values())


@pytest.mark.skipif("avx2" not in CPU_INFO, reason="no AVX2")
def test_a_tuned_kernel_is_timed_beside_its_default():
    table = (BUILD / "kernels/kernels.inc").read_text()
    tuned = set(re.findall(r'HQ_UNTUNED\(avx2, "(\w+)"', table))
    with Server(PROGRAM, "avx2") as server:
        calls = [w for w in server.ask("benchmarks")["benchmarks"] if w["group"] == "call"]
        some = ("dequantize_row", "encode", "qat_group_128")
        rows = [server.ask("time", name=w["name"]) for w in calls if w["operator"] in some]
    has_default = ["untuned_seconds" in row for row in rows]
    assert has_default == [bool(tuned & set(row["kernels"])) for row in rows]
    assert any(has_default)


def test_google_benchmark_flags_work(tmp_path):
    out = tmp_path / "out.json"
    flags = ["--benchmark_filter=^[^c].*/encode/bf16/1x128", f"--benchmark_out={out}"]
    subprocess.run([PROGRAM, *flags], check=True, capture_output=True)
    [row] = json.loads(out.read_text())["benchmarks"]
    assert row["bytes"] == 3 * 128


def test_refusals(tmp_path, server):
    kept = tmp_path / "kept.json"
    kept.write_text("mine")
    assert "exists" in script("bench", kept, "--no-peers", code=1)
    assert kept.read_text() == "mine"
    assert "no workload matches nothing" in script("bench", "--list", "--filter=nothing", code=1)
    assert "no regular expression" in script("bench", "--list", "--filter=(", code=2)
    assert 'is "vax"' in script("bench", "--list", "--target=vax", code=1)
    with pytest.raises(Refused, match="no benchmark is named nothing"):
        server.ask("time", name="nothing")
