"""What quantization-aware training gains over converting a model, as the model is served.

Fine-tunes a small language model in floats, with halquant and with torchao, on the same batches.
Needs `transformers`, `compressed-tensors` and `torchao`. It takes the flags of qat_finetune.py.
"""

import argparse
import copy
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from typing import Any

import torch
from qat_finetune import load_batches, parse
from torch import Tensor
from transformers import AutoModelForCausalLM
from transformers.utils.quantization_config import CompressedTensorsConfig

from halquant.nn import export, swap_linears

SCHEMES = ("int4", "nvfp4")
HELD_OUT_BATCHES = 4
# torchao's QAT for NVFP4 needs a Blackwell GPU, and rounds the activations too.
RUNS = ("float", *SCHEMES, "torchao")


@torch.no_grad()
def held_out_loss(model: Any, batches: Tensor) -> float:
    model.eval()
    return statistics.fmean(model(tokens, labels=tokens).loss.item() for tokens in batches)


def served_loss(model: Any, batches: Tensor) -> float:
    with tempfile.TemporaryDirectory() as folder:
        export(model, folder)
        options = CompressedTensorsConfig(dequantize=True)
        served: Any = AutoModelForCausalLM.from_pretrained(folder, quantization_config=options)
        return held_out_loss(served.to(batches.device), batches)


def with_conversions(label: str, model: Any, batches: Tensor) -> dict[str, float]:
    """Exporting straight after the swap gives the converter's checkpoint."""
    losses = {label: held_out_loss(model, batches)}
    for scheme in SCHEMES:
        swap_linears(converted := copy.deepcopy(model), scheme)
        losses[f"{label}, converted to {scheme}"] = served_loss(converted, batches)
    return losses


def prepare_with_torchao(model: Any) -> None:
    qat = import_module("torchao.quantization.qat")
    int4 = torch.int4  # type: ignore[attr-defined]
    weights = qat.IntxFakeQuantizeConfig(int4, group_size=64, is_symmetric=True)
    import_module("torchao.quantization").quantize_(
        model.model, qat.QATConfig(weight_config=weights, step="prepare")
    )


def run(options: argparse.Namespace, kind: str) -> tuple[dict[str, float], float, int]:
    """Gives the held-out losses, the median seconds of a step, and the peak bytes of training."""
    batches = load_batches(options, HELD_OUT_BATCHES + options.steps)
    held_out, batches = batches[:HELD_OUT_BATCHES], batches[HELD_OUT_BATCHES:]

    def load() -> Any:
        model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
        return model.to(options.device).train()

    model = load()
    if kind == "torchao":
        prepare_with_torchao(model)
    elif kind != "float":
        swap_linears(model, kind)
    optimizer = torch.optim.Adam(model.parameters(), lr=options.learning_rate, fused=True)
    on_gpu, seconds = options.device == "cuda", []
    for tokens in batches:
        start = time.perf_counter()
        with torch.autocast(options.device, torch.bfloat16, enabled=on_gpu):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # This waits for the GPU.
        seconds.append(time.perf_counter() - start)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak = torch.cuda.max_memory_allocated() if on_gpu else resident

    if kind == "float":
        losses = with_conversions("published", load(), held_out)
        losses |= with_conversions("fine-tuned in floats", model, held_out)
    elif kind == "torchao":
        losses = {"torchao's QAT in int4, not exported": held_out_loss(model, held_out)}
    else:
        losses = {f"QAT in {kind}, exported": served_loss(model, held_out)}
    return losses, statistics.median(seconds), peak


def main() -> None:
    options = parse()
    # Each in a new process, so that none inherits another's memory.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for kind in RUNS:
            losses, seconds, peak = pool.submit(run, options, kind).result()
            print(f"{kind}: {seconds:.2f} s a step, {peak / 2**30:.1f} GiB at the peak")
            for label, loss in losses.items():
                print(f"  {label:<45}{loss:.3f}", flush=True)


if __name__ == "__main__":
    main()
