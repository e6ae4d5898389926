"""cli/families/families.json, and the page of the manual that lists it."""

import functools
import json
import re
from collections import Counter, defaultdict
from pathlib import Path

import transformers
from entries import LINEAR, SOURCES, Entry

TABLE = SOURCES / "families.json"
LOADERS = ("transformers", "vllm")


def cut(pattern):
    """`("layers.*.", "mlp.fc")`, or nothing and all of a name that has no number."""
    head, star, tail = pattern.partition("*.")
    return (head + star, tail) if star else ("", pattern)


def stack_of(pattern, matrix):
    """The beginnings of its names and their endings, by whose names they are."""
    names = {"stored": {pattern}, "transformers": matrix.transformers, "vllm": matrix.vllm}
    stack = {}
    for whose, patterns in names.items():
        heads, tails = ({cut(name)[side] for name in patterns} for side in (0, 1))
        if len(heads) * len(tails) != len(patterns):
            heads, tails = {""}, patterns
        stack[whose] = (tuple(sorted(heads)), sorted(tails))
    return stack


def to_json(entry):
    """A loader's `names` has only those that end otherwise than the stored name."""
    stacks = {}
    for pattern, matrix in sorted(entry.matrices.items()):
        cuts = stack_of(pattern, matrix)
        [head], [tail] = cuts["stored"]
        stack = stacks.setdefault(tuple(heads for heads, _ in cuts.values()), {"at": head})
        stack.setdefault("matrices", {}).setdefault(matrix.role, []).append(tail)
        if matrix.split and matrix.role == LINEAR:
            stack.setdefault("split", {})[tail] = matrix.split
        for loader in LOADERS:
            heads, tails = cuts[loader]
            if heads:
                stack.setdefault(loader, {"at": list(heads)})
            for name in tails if tails != [tail] else []:
                stack[loader].setdefault("names", {}).setdefault(name, []).append(tail)
    family = {"model_types": [entry.model_type], "prefix": entry.prefix, "loaders": entry.loaders}
    if entry.counted:
        family["counted"] = entry.counted
    if entry.experts:
        family["experts"] = entry.experts
    equal = defaultdict(list)
    for name, trials in entry.schemes.items():
        equal[json.dumps(trials)].append(name)
    family["schemes"] = [{"names": names} | json.loads(text) for text, names in equal.items()]
    return family | {"stacks": [stacks[key] for key in sorted(stacks)]}


def from_json(family, model_type):
    entry = Entry(model_type, family["prefix"])
    entry.loaders, entry.counted = family["loaders"], family.get("counted")
    entry.experts = family.get("experts", [])
    for row in family.get("schemes", []):
        for name in row["names"]:
            entry.schemes[name] = {key: row[key] for key in row if key != "names"}
    for stack in family["stacks"]:
        for role, tails in stack["matrices"].items():
            for tail in tails:
                matrix = entry.matrices[stack["at"] + tail]
                matrix.role, matrix.split = role, stack.get("split", {}).get(tail)
                for loader in LOADERS:
                    naming = stack.get(loader, {"at": []})
                    names = [k for k, v in naming.get("names", {}).items() if tail in v] or [tail]
                    getattr(matrix, loader).update(a + b for a in naming["at"] for b in names)
    return entry


def read():
    """Each model type's own entry, as JSON."""
    families = json.loads(TABLE.read_text())["families"]
    return {name: f | {"model_types": [name]} for f in families for name in f["model_types"]}


@functools.cache
def derived_models():
    """For each model of transformers, how many others are built from it."""
    sources = Path(transformers.__file__).parent.glob("models/*/modular_*.py")
    imports = (set(re.findall(r"from \.\.(\w+)\.", path.read_text())) for path in sources)
    return Counter(name for names in imports for name in names)


def write(by_model_type):
    """Equal entries become one. The program names the first that fits, so usual ones lead."""
    equal = defaultdict(list)
    for name in sorted(by_model_type, key=lambda name: (-derived_models()[name], name)):
        equal[json.dumps(by_model_type[name] | {"model_types": None}, sort_keys=True)].append(name)
    texts = []
    for names in equal.values():
        family = by_model_type[names[0]] | {"model_types": names}
        lists = ""
        for key in ("experts", "schemes", "stacks"):
            if items := family.pop(key, None):
                lists += f', "{key}": [\n  ' + ",\n  ".join(map(json.dumps, items)) + "]"
            elif key == "stacks":
                lists += ', "stacks": []'
        texts.append(f"{json.dumps(family)[:-1]}{lists}}}")
    TABLE.write_text('{"families": [\n' + ",\n".join(texts) + "\n]}\n")
