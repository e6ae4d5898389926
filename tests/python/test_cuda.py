from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from cases import every_case
from conftest import NEEDS_GPU
from support import assert_same_bytes, map_tensors, run_python

import halquant

pytestmark = NEEDS_GPU

BY_TENSOR = partial(halquant.quantize, block="tensor")


def overwrite(arguments, replacements):
    for tensor, replacement in zip(arguments, replacements, strict=True):
        if isinstance(tensor, torch.Tensor):
            tensor.copy_(replacement)


@every_case
def test_runs_on_the_current_stream(case):
    arguments, later = case.arguments("cuda"), case.arguments("cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        case(*arguments)  # Loading a kernel, or getting memory, may wait for the device.
        torch.cuda._sleep(100_000_000)
        overwrite(arguments, later)
        results = case(*arguments)  # On another stream, this would read the old values.
    torch.cuda.synchronize()
    assert_same_bytes(results, case.expected(*later))


@every_case
def test_graph_capture(case):
    arguments, later = case.arguments("cuda"), case.arguments("cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = case(*arguments)
    overwrite(arguments, later)
    graph.replay()
    assert_same_bytes(results, case.expected(*later))


def test_the_first_call_of_all_may_be_captured():
    printed = run_python("""
        import halquant, torch
        x = torch.zeros(1, 4, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            scales, _ = halquant.fp8_quant(x)
        x.fill_(896)
        graph.replay()
        print(scales.item())
    """)
    assert printed == "2.0\n"


def test_a_compiled_layer_trains_in_graphs():
    layer = halquant.nn.QATLinear(128, 32, device="cuda", scheme=halquant.nn.PerGroup())
    compiled = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    parameters = list(layer.parameters())
    for _ in range(4):  # It warms up, records, and then replays.
        x = torch.randn(8, 128, device="cuda")
        torch.compiler.cudagraph_mark_step_begin()
        gradients = [torch.autograd.grad(run(x).sum(), parameters) for run in (compiled, layer)]
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)


def test_a_compiled_round_trip_runs_in_graphs():
    def function(x):
        options = {"global_scale": halquant.global_scale(x), "scale_layout": "swizzled"}
        y = halquant.dequantize(*halquant.quantize(x * 2, "nvfp4", **options), **options)
        return *halquant.quantize(y, "mxfp4"), *halquant.quantize(y, block="tensor")

    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = torch.randn(130, 512)
        torch.compiler.cudagraph_mark_step_begin()
        assert_same_bytes(compiled(x.cuda()), function(x))


@pytest.mark.parametrize("function", [halquant.global_scale, BY_TENSOR], ids=["global", "tensor"])
def test_a_graph_keeps_the_workspace_of_a_measured_scale(function):
    x, later = torch.zeros(300, 1024, device="cuda"), torch.randn(300, 1024)
    before = torch.cuda.memory_allocated()
    function(x)
    assert torch.cuda.memory_allocated() == before
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = function(x)
    bystanders = [torch.ones(128, device="cuda") for _ in range(64)]
    x.copy_(later)
    graph.replay()
    assert_same_bytes(results, function(later))
    assert torch.stack(bystanders).eq(1).all()


def test_the_workspace_is_given_back():
    weight, scale = torch.randn(64, 512), torch.full((1, 1), 0.01)
    backward = halquant.qat_symmetric_per_tensor_backward
    expected = backward(weight, weight, scale)
    weight, scale = weight.cuda(), scale.cuda()
    before = torch.cuda.memory_allocated()
    assert_same_bytes(backward(weight, weight, scale), tuple(one.cuda() for one in expected))
    with pytest.raises(ValueError, match="min_v"):
        backward(weight, weight, scale, min_v=200)
    assert torch.cuda.memory_allocated() == before


def test_a_new_thread_needs_no_set_up():
    x = torch.randn(8, 256, device="cuda")
    expected = halquant.quantize(x)
    with ThreadPoolExecutor(1) as pool:
        assert_same_bytes(pool.submit(halquant.quantize, x).result(), expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two CUDA devices")
@every_case
def test_a_tensor_on_another_device(case):
    arguments = map_tensors(lambda tensor: tensor.to("cuda:1"), case.arguments())
    assert_same_bytes(case(*arguments), case.expected(*arguments))
    assert torch.cuda.current_device() == 0
