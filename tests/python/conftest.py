import os

import pytest
import torch

# Or Inductor compiles a probe, and starts a process to load it, for each of the CPU's vector sets.
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "1"

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _same_start():
    torch.manual_seed(0)
    torch.compiler.reset()
