"""Writes a sharded bf16 checkpoint, in little time and memory.

`synthetic.py FOLDER BYTES MODEL_TYPE` makes one of at least that size. `llama` has the layers of
Llama 3 8B, and `llama4` the stacked experts of Llama 4 Scout, which are stored transposed.
"""

import array
import json
import math
import os
import random
import struct
import sys
from pathlib import Path

HIDDEN, KEYS, INTERMEDIATE, VOCABULARY = 4096, 1024, 14336, 128256
SHARD_BYTES = 2_000_000_000

Shapes = dict[str, tuple[int, ...]]


def bytes_of(shapes: Shapes) -> int:
    return sum(2 * math.prod(shape) for shape in shapes.values())


def layer(number: int) -> Shapes:
    shapes: Shapes = {
        "input_layernorm": (HIDDEN,),
        "mlp.down_proj": (HIDDEN, INTERMEDIATE),
        "mlp.gate_proj": (INTERMEDIATE, HIDDEN),
        "mlp.up_proj": (INTERMEDIATE, HIDDEN),
        "post_attention_layernorm": (HIDDEN,),
        "self_attn.k_proj": (KEYS, HIDDEN),
        "self_attn.o_proj": (HIDDEN, HIDDEN),
        "self_attn.q_proj": (HIDDEN, HIDDEN),
        "self_attn.v_proj": (KEYS, HIDDEN),
    }
    return {f"model.layers.{number}.{name}.weight": shape for name, shape in shapes.items()}


def plan_experts(least_bytes: int) -> list[Shapes]:
    shapes = {"gate_up_proj": (16, 5120, 2 * 8192), "down_proj": (16, 8192, 5120)}
    count = -(-least_bytes // bytes_of({**shapes}))
    module = "language_model.model.layers.{}.feed_forward.experts."
    return [{module.format(n) + name: shapes[name]} for n in range(count) for name in shapes]


def plan_layers(least_bytes: int) -> list[Shapes]:
    # The two tables are only copied. They get the share that they have in the 16 GB original.
    rows = VOCABULARY * least_bytes // 16_000_000_000
    shards: list[Shapes] = [
        {"lm_head.weight": (rows, HIDDEN), "model.embed_tokens.weight": (rows, HIDDEN)}
    ]
    number = 0
    while sum(map(bytes_of, shards)) < least_bytes:
        if bytes_of(shards[-1]) + bytes_of(layer(number)) > SHARD_BYTES:
            shards.append({})
        shards[-1] |= layer(number)
        number += 1
    return shards


def normal_bf16(count: int) -> bytes:
    generator = random.Random(0)
    f32s = array.array("f", (generator.gauss(0, 0.02) for _ in range(count)))
    return array.array("H", f32s.tobytes())[1::2].tobytes()


def write_shard(path: Path, shapes: Shapes, values: bytes) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for start in range(0, end, len(values)):
            file.write(values[: end - start])
        file.flush()
        os.fsync(file.fileno())


def write_checkpoint(folder: Path, least_bytes: int, model_type: str) -> None:
    folder.mkdir()
    values = normal_bf16(1_000_003)  # a prime, so that the blocks differ
    shards = (plan_layers if model_type == "llama" else plan_experts)(least_bytes)
    weight_map: dict[str, str] = {}
    for number, shapes in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        write_shard(folder / name, shapes, values)
        weight_map |= dict.fromkeys(shapes, name)
    index = {"metadata": {"total_size": sum(map(bytes_of, shards))}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}, indent=2))


if __name__ == "__main__":
    write_checkpoint(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
