"""Exports a model after QAT, and loads it in vLLM: its weights are those of the forward pass."""

import tempfile
from pathlib import Path

import in_vllm
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from halquant.nn import PerGroup, export, swap_linears, unswap_linears

NAMES = ["fp8-block", "fp8-row", "int8", "int4", "nvfp4", "mxfp4", "mxfp8"]
SIZES = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "vocab_size": 64}


def values_in_vllm(folder):
    loaded = in_vllm.parameters(folder)
    return in_vllm.with_values({k.removesuffix("_inv"): v for k, v in loaded.items()})


def check(scheme, folder):
    torch.manual_seed(0)
    config = LlamaConfig(**SIZES, num_attention_heads=2, architectures=["LlamaForCausalLM"])
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    swap_linears(model, scheme)
    tokens = torch.arange(32).view(2, 16)
    model(tokens, labels=tokens).loss.backward()
    torch.optim.Adam(model.parameters(), lr=1e-2).step()
    export(model, folder / "exported")
    unswap_linears(model)
    model.save_pretrained(folder / "rounded")

    found = values_in_vllm(folder / "exported")
    for name, expected in in_vllm.parameters(folder / "rounded").items():
        assert torch.equal(found[name].bfloat16(), expected), f"{scheme}: {name} differs"


if __name__ == "__main__":
    for scheme in [*NAMES, PerGroup(group_size=64, symmetric=True)]:
        with tempfile.TemporaryDirectory() as scratch:
            check(scheme, Path(scratch))
        print(f"vLLM has the trained weights of {scheme}")
