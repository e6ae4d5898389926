import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import assert_same_bytes, run_python

import halquant

WATCH_THREADS = """
    import json, os, pathlib, torch, halquant

    def threads():
        tasks = pathlib.Path("/proc/self/task").iterdir()
        return {task.name: (task / "comm").read_text().strip() for task in tasks}

    x = torch.frombuffer(bytearray(4 << 20), dtype=torch.float32).view(1024, 1024)
    seen = {}
    for count in (1, 3):
        torch.set_num_threads(count)
        before = threads()
        halquant.quantize(x)
        seen[f"started for {count}"] = len(threads().keys() - before.keys())

    before = threads()
    for rows in (128, 1024, 128):
        x.add_(1)
        halquant.quantize(x[:rows])
    seen["same threads as torch"] = threads() == before
    seen["own pool"] = "halquant" in threads().values()
    print(json.dumps(seen))
"""


def test_tensors_run_on_pytorchs_threads():
    assert json.loads(run_python(WATCH_THREADS)) == {
        "started for 1": 0,
        "started for 3": 2,
        "same threads as torch": True,
        "own pool": False,
    }


@pytest.fixture
def no_forced_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("no_forced_switches")
def test_the_gil_is_released():
    x = np.ones((1024, 1024), np.float32)
    out = halquant.quantize(x)
    go, ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: go.wait() and ran.set())
    other.start()
    go.set()
    # Nothing else in this loop lets go of the GIL.
    for _ in range(5000):
        halquant.quantize(x, out=out)
        if ran.is_set():
            break
    ran_meanwhile = ran.is_set()
    other.join()
    assert ran_meanwhile


def test_calls_from_several_threads():
    inputs = [torch.randn(300, 512) for _ in range(12)]
    with ThreadPoolExecutor(4) as pool:
        for x, results in zip(inputs, pool.map(halquant.quantize, inputs), strict=True):
            assert_same_bytes(results, halquant.quantize(x))


IN_A_CHILD = """
    import os, signal, sys, threading, zlib

    def works_in_a_child(function):
        child = os.fork()
        if child == 0:
            signal.alarm(60)  # A hang becomes a failure.
            os._exit(0 if function() else 1)
        return os.waitpid(child, 0)[1] == 0
"""


def test_a_forked_child_calls_on_tensors():
    source = """
    import torch
    torch.set_num_threads(3)
    x = torch.randn(512, 1024)
    x.add_(1)  # PyTorch's threads start.

    def digest(x):
        import halquant
        return zlib.crc32(halquant.quantize(x, "int8")[0].numpy())

    print(works_in_a_child(lambda: digest(x) == digest(x[:, :])), "halquant" in sys.modules)
    expected = digest(x), digest(x.t())  # PyTorch copies the second, on its own threads.

    def same():
        return (digest(x), digest(x.t())) == expected

    print(works_in_a_child(lambda: same() and works_in_a_child(same)), same())
    """
    assert run_python(IN_A_CHILD + source) == "True False\nTrue True\n"


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_child_forked_during_the_first_call(library):
    source = f"""
    import time, halquant, {library} as library
    x, is_busy = library.ones(4, dtype=library.float32), threading.Event()

    class SlowImports:
        def create_module(self, spec):
            return None

        def exec_module(self, module):
            is_busy.set()
            time.sleep(0.02)
            module.__spec__.loader_state.exec_module(module)

        def find_spec(self, name, path, target=None):
            spec = machinery.PathFinder.find_spec(name, path)
            if spec and name.startswith(("halquant", "ml_dtypes")) and spec.origin.endswith("py"):
                spec.loader_state, spec.loader = spec.loader, self
                return spec

    from importlib import machinery
    sys.meta_path.insert(0, SlowImports())
    threading.Thread(target=lambda: (halquant.quantize(x), is_busy.set())).start()
    is_busy.wait()
    print(works_in_a_child(lambda: halquant.quantize(x, "int8")[0].tolist() == [127] * 4))
    """
    assert run_python(IN_A_CHILD + source) == "True\n"


@pytest.mark.parametrize("tiny", [1e-39, np.float32(1e-39)], ids=["float", "float32"])
def test_flush_to_zero_changes_no_option(tiny):
    zeros, one = torch.zeros(1, 4), torch.ones(1, 1)
    calls = [
        lambda: halquant.quantize(zeros, amax_floor=tiny),
        lambda: halquant.fp8_quant_blockwise(zeros, tiny),
        lambda: halquant.rms_norm_quant(zeros, zeros, None, one, one, tiny, "e4m3"),
        lambda: halquant.fake_quantize_per_tensor_affine(zeros, tiny, 0, 0, 9),
        lambda: halquant.fake_quantize_per_tensor_affine(zeros, 1.0, tiny, 0, 9),
        lambda: halquant.qat_symmetric_per_channel(one, zeros[:, :1], tiny),
        lambda: halquant.qat_asymmetric_per_group(
            one, zeros[:, :1], zeros[:, :1], 1, 4, tiny, tiny
        ),
    ]
    expected = [call() for call in calls]
    assert torch.set_flush_denormal(True)
    try:
        results = [call() for call in calls]
    finally:
        torch.set_flush_denormal(False)
    for result, wanted in zip(results, expected, strict=True):
        assert_same_bytes(result, wanted)
