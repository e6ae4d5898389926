"""The fused operators in CUDA graphs, and beside kernels that a dependent launch may overlap."""

import pytest
import torch
from conftest import NEEDS_GPU
from support import assert_same_bytes

import halquant

pytestmark = NEEDS_GPU

norm = halquant.quantize_rms_norm
ONE_KERNEL_AND_TWO = [{}, {"block": (1, 128)}, {"format": "e5m2"}, {"block": "tensor"}]


def normal(*shape):
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def graph_of(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, function()


@pytest.mark.parametrize("options", ONE_KERNEL_AND_TWO, ids=str)
def test_each_replay_adds_to_the_residual(options):
    x, gamma, residual = normal(64, 1024), normal(1024), normal(64, 1024)
    expected = residual.cpu()
    graph, results = graph_of(lambda: norm(x, gamma, residual, **options))
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_same_bytes(results, norm(x.cpu(), gamma.cpu(), expected, **options))
        assert_same_bytes(residual, expected)


def test_a_replay_reads_the_counts_of_its_time():
    x, counts = normal(3, 40, 512), torch.zeros(3, dtype=torch.int32, device="cuda")
    out = halquant.quantize_swiglu(normal(3, 40, 512), format="int8")
    expected = tuple(one.cpu() for one in out)
    graph, _ = graph_of(lambda: halquant.quantize_swiglu(x, format="int8", counts=counts, out=out))
    for values in torch.tensor([[0, 7, 1], [33, 2, 40]], dtype=torch.int32):
        counts.copy_(values)
        x.normal_()
        graph.replay()
        halquant.quantize_swiglu(x.cpu(), format="int8", counts=values, out=expected)
        assert_same_bytes(out, expected)


def test_the_graphs_of_torch_compile():
    x, gamma, residual = normal(64, 1024), normal(1024), normal(64, 1024)
    expected = residual.cpu()
    torch._dynamo.mark_static_address(residual)  # Or PyTorch makes no graph that writes it.
    compiled = torch.compile(norm, fullgraph=True, mode="reduce-overhead")
    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    for _ in range(4):  # It warms up, records, and then replays.
        torch.compiler.cudagraph_mark_step_begin()
        results = compiled(x.normal_(), gamma, residual)
        assert_same_bytes(results, norm(x.cpu(), gamma.cpu(), expected))
        assert_same_bytes(residual, expected)
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips


WIDTH, ROUNDS, REPEATS = 4096, 12, 20


def chain(between, rows, writer, options):
    """Returns a function whose every kernel needs the one before it, in buffers that it reuses.

    A kernel of ours that started early would read the values of the round before, or overwrite
    some that are still being read.
    """
    torch.manual_seed(0)
    inputs, gamma, start = normal(ROUNDS, rows, WIDTH), normal(WIDTH), normal(rows, WIDTH)
    weight = normal(WIDTH, WIDTH) / WIDTH**0.5
    x, residual, z = (torch.empty_like(start) for _ in range(3))
    *of_norm, y = norm(start, gamma, return_norm=True, **options)
    of_swiglu, of_z = (
        halquant.quantize_swiglu(start, **options),
        halquant.quantize(start, **options),
    )
    outputs = *of_norm, *of_swiglu, *of_z

    def write(source, destination):
        if writer == "cuBLAS":
            torch.mm(source, weight, out=destination)
        else:
            torch.neg(source, out=destination)

    def run():
        residual.copy_(start)
        kept = []
        for source in inputs:
            for launch in (
                lambda source=source: write(source, x),
                lambda: norm(x, gamma, residual, return_norm=True, out=(*of_norm, y), **options),
                lambda: write(y, z),
                lambda: halquant.quantize(z, out=of_z, **options),
                lambda: norm(z, gamma, residual, return_norm=True, out=(*of_norm, y), **options),
                lambda: halquant.quantize_swiglu(y, out=of_swiglu, **options),
                lambda: write(residual, y),
            ):
                launch()
                between()
            kept += [one.view(torch.uint8).flatten().clone() for one in (*outputs, residual)]
        return torch.cat(kept)

    return run


@pytest.mark.parametrize("rows", [1, 64, 2048])
@pytest.mark.parametrize("writer", ["PyTorch", "cuBLAS"])
@pytest.mark.parametrize("options", ONE_KERNEL_AND_TWO[:3], ids=str)
def test_no_kernel_races_with_its_neighbours(rows, writer, options):
    expected = chain(torch.cuda.synchronize, rows, writer, options)()
    run = chain(lambda: None, rows, writer, options)
    graph, replayed = graph_of(run)
    for _ in range(REPEATS):
        graph.replay()
        assert torch.equal(replayed, expected)
    for _ in range(3):
        torch.cuda._sleep(20_000_000)  # So that the launches queue up, and meet on the GPU.
        assert torch.equal(run(), expected)
