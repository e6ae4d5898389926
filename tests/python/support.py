import subprocess
import sys
import textwrap

import ml_dtypes  # noqa: F401
import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def map_tensors(function, arguments):
    return [function(value) if isinstance(value, torch.Tensor) else value for value in arguments]


def each_tensor_replaced(arguments, replace):
    for index, value in enumerate(arguments):
        if isinstance(value, torch.Tensor):
            yield [*arguments[:index], replace(value), *arguments[index + 1 :]]


def bits(tensor):
    return tensor.detach().cpu().view(BITS[tensor.itemsize])


def as_numpy_has_it(tensor):
    return bits(tensor) if tensor.dtype == torch.float4_e2m1fn_x2 else tensor


def to_numpy(tensor):
    dtype = str(as_numpy_has_it(tensor).dtype).removeprefix("torch.")
    return bits(tensor).numpy().view(dtype)


def retyped(dtype):
    """PyTorch cannot convert 4-bit codes, so the values are ones."""
    return lambda tensor: torch.ones(tensor.shape, dtype=dtype)


def to_torch(array):
    assert type(array) is np.ndarray
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def assert_same_bytes(results, expected):
    for result, wanted in zip(as_tuple(results), as_tuple(expected), strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        assert torch.equal(bits(result), bits(wanted))


def run_python(source, *arguments):
    """In a new process, for what depends on imports or threads. Returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(source), *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


class Recorder(TorchDispatchMode):
    """Lists the operators that reach PyTorch's dispatcher, with their arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls.append((operator, args))
        return operator(*args, **(kwargs or {}))
