"""The fused operators' workloads, padded experts, and the cells of the decode race."""

import pytest
import torch
import workloads
from running import BUILD

from bench import engines
from bench.peers import contest, timing
from bench.server import Server


@pytest.fixture(scope="module")
def server():
    with Server(BUILD / "bin/halquant_bench", "x86_64", rows=128) as running:
        yield running


@pytest.fixture(scope="module")
def listed(server):
    return server.ask("benchmarks")["benchmarks"]


def first(listed, group, operator):
    return next(w for w in listed if (w["group"], w["operator"]) == (group, operator))


def test_the_race_has_the_engines_cells(listed):
    race = [w for w in listed if w["group"] == "decode"]
    assert [(w["operator"], w["dtype"], *w["shape"]) for w in race] == list(engines.SECONDS)
    assert len(race) == 48
    assert {(w["shape"][0], w["calls"]) for w in race} == {(1, 20), (64, 20), (512, 20), (16384, 1)}


@pytest.mark.parametrize(
    ("group", "operator", "moved", "kernels"),
    [
        ("decode", "add_norm_row", 4096 * (2 + 2 + 2 * 2 + 1) + 4, 1),
        ("call", "swiglu_mxfp4", 2 * 256 + 64 + 4, 2),
        ("experts", "swiglu_1x128_counts_eighth", 16 * (7168 * (4 + 1) + 56 * 4) + 8 * 4, 1),
    ],
)
def test_the_bytes_count_a_residual_twice_and_no_workspace_or_unused_row(
    server, listed, group, operator, moved, kernels
):
    figures = server.ask("time", name=first(listed, group, operator)["name"])
    assert (figures["bytes"], len(figures["kernels"])) == (moved, kernels)


def test_the_residual_is_a_result_and_timing_does_not_spoil_it(server, listed, monkeypatch):
    monkeypatch.setattr(contest, "PEERS", {})
    workload = first(listed, "decode", "add_norm_1x128")
    server.ask("time", name=workload["name"])
    outputs = server.ask("outputs", name=workload["name"])["attached"]
    assert contest.run(workload, outputs)["contenders"] == {"halquant": {"differing": 0}}
    outputs[2][10] ^= 1
    assert contest.run(workload, outputs)["contenders"] == {"halquant": {"differing": 1}}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_residual_comes_to_rest_before_it_overflows(dtype):
    """Where the most is added."""
    x = workloads.repeat(workloads.ADDENDS, workloads.PERIOD, dtype)
    largest = x.abs().topk(1000).indices
    x, residual = x[largest], workloads.values(dtype, workloads.PERIOD)[largest]
    while not torch.equal(after := residual + x, residual):
        residual = after
    assert residual.isfinite().all()


def test_a_peers_replay_has_so_many_calls_on_one_set_of_tensors():
    total = torch.zeros(1)
    timing.measure_replays(lambda x: (x.add_(1),), (total,), 20)
    assert total.item() == 20 * (1 + 5)  # One round warms up.
