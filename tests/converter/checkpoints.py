"""Model folders made and read without the program, and runs of the program."""

import json
import os
import struct
import subprocess
import zlib
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

BUILD = Path(__file__).resolve().parents[2] / "build"
PROGRAM = Path(os.environ.get("HALQUANT_PROGRAM", BUILD / "bin/halquant"))
INDEX = "model.safetensors.index.json"
STAGING = "halquant.partial"
FP8 = torch.float8_e4m3fn
GENERIC = ("--family", "generic")
BLOCK_FP8 = ("--scheme", "fp8-block")
LINEAR = "model.layers.0.mlp.down_proj.weight"


def run(*arguments, code=0, **options):
    result = subprocess.run([PROGRAM, *arguments], capture_output=True, timeout=120, **options)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert code is None or result.returncode == code, result.stderr
    return result


def report(*arguments, code=0):
    return json.loads(run(*arguments, "--json", code=code).stdout)


def named(report, action, part="tensors"):
    return {item["name"] for item in report[part] if item["action"] == action}


def normal(*shape, dtype=torch.bfloat16, seed=""):
    generator = torch.Generator().manual_seed(zlib.crc32(f"{shape}{seed}".encode()))
    return torch.randn(shape, generator=generator).to(dtype)


def shard_name(number, count=3):
    return f"model-{number:05}-of-{count:05}.safetensors"


def write_model(folder, *shards, config=None):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config or {"model_type": "llama"}, indent=2))
    if len(shards) == 1:
        save_file(shards[0], folder / "model.safetensors", {"format": "pt"})
        return folder
    weight_map = {}
    for number, tensors in enumerate(shards, 1):
        save_file(tensors, folder / shard_name(number, len(shards)), {"format": "pt"})
        weight_map |= dict.fromkeys(tensors, shard_name(number, len(shards)))
    index = {"metadata": {"total_size": 1}, "weight_map": weight_map}
    (folder / INDEX).write_text(json.dumps(index, indent=2))
    return folder


def write_small_model(folder, seed=""):
    shards = [
        {f"model.layers.{n}.mlp.down_proj.weight": normal(128, 256, seed=f"{seed}{n}")}
        for n in range(3)
    ]
    shards[0]["model.embed_tokens.weight"] = normal(10, 128, seed=seed)
    shards[2]["model.norm.weight"] = normal(128, seed=seed)
    write_model(folder, *shards, config={"model_type": "llama", "seed": seed})
    (folder / "tokenizer.json").write_text(json.dumps({"seed": seed}))
    (folder / "docs").mkdir()
    (folder / "docs/card.md").write_text(f"A model {seed}")
    return folder


def write_header(path, header, data_bytes):
    """A safetensors file whose data is a hole, so that it can be of any size."""
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + data_bytes)


def write_zeros(path, shapes):
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * torch.Size(shape).numel()
        header[name] = {"dtype": "BF16", "shape": list(shape), "data_offsets": [start, end]}
    write_header(path, header, end)


def llama_shapes(width=256, layers=2, prefix="model."):
    leaves = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"]
    leaves += ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]
    names = ["embed_tokens", *(f"layers.{n}.{leaf}" for n in range(layers) for leaf in leaves)]
    return {f"{prefix}{name}.weight": (width, width) for name in names}


def write_shapes(folder, shapes, **config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    write_zeros(folder / "model.safetensors", shapes)
    return folder


def reasons(report):
    """Why each layer is kept, or None."""
    return {t["name"].removesuffix(".weight"): t["reason"] for t in report["tensors"]}


def read_tensors(folder):
    return {k: v for path in folder.glob("model*.safetensors") for k, v in load_file(path).items()}


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def edit_json(path, edit):
    value = read_json(path)
    edit(value)
    path.write_text(json.dumps(value))


def contents(folder):
    """Each file's bytes, and None for each folder."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def same_bytes(a, b):
    def raw(tensor):
        return tensor.reshape(-1).view(torch.uint8)

    return a.dtype == b.dtype and a.shape == b.shape and torch.equal(raw(a), raw(b))


def assert_same_tensors(found, expected):
    assert found.keys() == expected.keys()
    assert not [name for name in expected if not same_bytes(found[name], expected[name])]


def restored(codes, scales, block=(128, 128)):
    """code * scale in f32."""
    rows, columns = codes.shape[-2:]
    spread = scales.float().repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    return codes.float() * spread[..., :rows, :columns]


def relative_error(reference, values):
    return ((values.double() - reference.double()).norm() / reference.double().norm()).item()
