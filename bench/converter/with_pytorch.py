"""The conversion as one would write it with PyTorch and safetensors: `with_pytorch.py IN OUT`."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

INDEX = "model.safetensors.index.json"


def quantize(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    rows, columns = weight.shape
    blocks = weight.float().view(rows // 128, 128, columns // 128, 128)
    scales = blocks.abs().amax(dim=(1, 3), keepdim=True).clamp(min=1e-12) / 448
    codes = (blocks / scales).to(torch.float8_e4m3fn)
    return codes.view(rows, columns), scales.view(rows // 128, columns // 128)


def convert(source: Path, output: Path) -> None:
    output.mkdir()
    weight_map: dict[str, str] = {}
    for shard in sorted(source.glob("*.safetensors")):
        tensors = load_file(shard)
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            tensors[name], tensors[name + "_scale_inv"] = quantize(tensors[name])
        save_file(tensors, output / shard.name, {"format": "pt"})
        weight_map |= dict.fromkeys(tensors, shard.name)
    (output / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    config = json.loads((source / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    (output / "config.json").write_text(json.dumps(config))


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
