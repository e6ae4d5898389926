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
