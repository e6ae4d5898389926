import os
from pathlib import Path

import pytest
import torch

# Or Inductor compiles a probe, and starts a process to load it, for each of the CPU's vector sets.
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "1"

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
NEEDS_HOPPER = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] != 9,
    reason="no Hopper GPU",
)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def smollm2():
    """Its folder. The files go by their names, since some mirrors of the hub do not list them."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    if folder := os.environ.get("HALQUANT_TEST_MODEL"):
        return folder
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    names = "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"
    try:
        [folder] = {Path(hf_hub_download(model, name)).parent for name in names}
    except LocalEntryNotFoundError:
        pytest.skip(f"{model} cannot be downloaded; HALQUANT_TEST_MODEL may name a folder")
    return folder


@pytest.fixture(autouse=True)
def _same_start():
    torch.manual_seed(0)
    torch.compiler.reset()
