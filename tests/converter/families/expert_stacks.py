"""Which of a family's tensors hold stacked experts, and the layers that they may be split into."""

import re
from collections import defaultdict

from entries import LINEAR
from names import layer_of, pattern_of

# By the last part of its name, the projections in a stacked tensor. The one down comes last.
PROJECTIONS = {
    "gate_up_proj": ["gate", "up"],
    "input_linear": ["gate", "up"],
    "fc1": ["gate", "up"],
    "gate_proj": ["gate"],
    "up_proj": ["up"],
    "down_proj": ["down"],
    "output_linear": ["down"],
    "fc2": ["down"],
}
LAYER_NAMES = {"gate": ("gate_proj", "w1"), "up": ("up_proj", "w3"), "down": ("down_proj", "w2")}


def leaf_of(name):
    return layer_of(name).rpartition(".")[2]


def layer_for(entry, head, module, projection):
    """The family's own layer of a single expert, or else the usual one. None if it is kept."""
    leaves = "|".join(LAYER_NAMES[projection])
    for pattern, matrix in sorted(entry.matrices.items()):
        if re.fullmatch(rf"{re.escape(head)}(\w+\.)?experts\.\*\.({leaves})", pattern):
            return pattern.removeprefix(head) if matrix.role == LINEAR else None
    return f"{module.removesuffix('experts').rstrip('.')}.experts.*.{LAYER_NAMES[projection][0]}"


def stacks_in(entry, specimen):
    modules = defaultdict(dict)
    for name, tensor in specimen.tensors.items():
        if tensor.ndim != 3 or leaf_of(name) not in PROJECTIONS:
            continue
        head, ending = re.fullmatch(r"(.*\.\d+\.)?(.*)", entry.bare(name)).groups("")
        if entry.matrix(name).role in ("fused_layout", "refused"):
            modules[pattern_of(head), layer_of(ending).rpartition(".")[0]][ending] = tensor.shape
    for (head, module), shapes in modules.items():
        names = sorted(shapes, key=lambda name: list(PROJECTIONS).index(leaf_of(name)))
        into = [
            [layer_for(entry, head, module, part) for part in PROJECTIONS[leaf_of(name)]]
            for name in names
        ]
        if len(names) < 2 or not all(map(all, into)):
            continue
        hidden = specimen.model.config.get_text_config().hidden_size
        yield {
            "stored": [
                {"name": name, "into": [part.lstrip(".") for part in parts]}
                for name, parts in zip(names, into, strict=True)
            ],
            "transposed": shapes[names[0]][2] != hidden,
        }


def stacks_of(entry, specimens):
    """As the family is usually saved comes first, and `dequantize` writes that."""
    found = {}
    for specimen in specimens:
        for stack in stacks_in(entry, specimen):
            found.setdefault(str(stack["stored"]), stack)
    return list(found.values())
