"""A family's entry in the table: what the loaders were seen to do with each stored matrix."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import in_transformers
from names import NUMBER, alias_patterns, layer_of, offset_of, pattern_of
from recipes import READ_DIRECTLY
from tiny_configs import by_rule

SOURCES = Path(__file__).resolve().parents[3] / "cli/families"
GENERIC = json.loads((SOURCES / "generic.json").read_text())
LINEAR = "linear"


@dataclass
class Matrix:
    role: str = LINEAR
    transformers: set[str] = field(default_factory=set)
    vllm: set[str] = field(default_factory=set)
    split: dict | None = None

    def keep(self, reason):
        if reason is not None and self.role == LINEAR:
            self.role = reason


def role_by_name(name):
    """What is kept for the model's quality, or for uses that no loading shows."""
    for rule in GENERIC["kept"]:
        matches = any(fnmatchcase(f".{name}".lower(), glob) for glob in rule["globs"])
        if matches and rule["reason"] != "conv1d":
            return rule["reason"]
    return None


def role_by_shape(name, shape):
    if name.endswith(".weight") and len(shape) == 2:
        return None
    stacked = ".experts." in name or (len(shape) == 3 and re.search(r"moe\.", name))
    return "fused_layout" if stacked and not name.endswith("bias") else "not_a_matrix"


def split_of(name, parts, tensors):
    """The rule that gives the sizes of the parts of any model's matrix. None if there is none."""
    if len(set(parts)) == 1 and len(parts) != 3:
        return {"parts": len(parts)}
    parent, _, leaf = layer_of(name).rpartition(".")
    rows_of = "conv1d" if f"{parent}.conv1d.weight" in tensors else leaf
    for output in ("o_proj", "out_proj", "c_proj", "proj", "dense", "wo", "o"):
        if f"{parent}.{output}.weight" in tensors:
            return {"rows_of": rows_of, "less_columns_of": output}
    return {"parts": len(parts)} if len(set(parts)) == 1 else None


class Entry:
    def __init__(self, model_type, prefix):
        self.model_type = model_type
        self.prefix = prefix
        self.matrices = defaultdict(Matrix)
        self.loaders = {}
        self.counted = None  # the pattern whose matrices a `+` counts
        self.experts = []  # the stacks of experts, as the table has them
        self.schemes = {}  # for each, its "form" and its "verdicts"

    def bare(self, name):
        return name.removeprefix(f"{self.prefix}.")

    def matrix(self, name):
        return self.matrices[pattern_of(self.bare(name))]

    def patterns_in(self, specimen):
        return {pattern_of(self.bare(name)) for name in specimen.matrices}

    def linear(self):
        return [pattern for pattern, matrix in self.matrices.items() if matrix.role == LINEAR]

    def add_aliases(self, loader, pairs):
        by_pattern = defaultdict(list)
        for stored, alias in pairs:
            by_pattern[pattern_of(self.bare(stored))].append((self.bare(stored), alias))
        for pattern, instances in by_pattern.items():
            aliases = alias_patterns(instances, may_count=loader == "vllm")
            getattr(self.matrices[pattern], loader).update(aliases)

    def add_stored(self, specimen):
        read_directly = by_rule(READ_DIRECTLY, self.model_type) or "$^"
        for name in specimen.matrices:
            matrix = self.matrix(name)
            matrix.keep(role_by_shape(name, specimen.tensors[name].shape))
            matrix.keep(role_by_name(self.bare(name)))
            matrix.keep("loader_keeps" if re.search(read_directly, name) else None)

    def add_transformers(self, model, specimen):
        destinations = in_transformers.survey(model, specimen.matrices)
        for name, destination in destinations.items():
            self.matrix(name).keep(destination.reason)
            if destination.parts > 1:
                parts = [1] * destination.parts
                self.matrix(name).split = split_of(name, parts, specimen.tensors)
        pairs = [(k, self.bare(module)) for k, to in destinations.items() for module in to.modules]
        self.add_aliases("transformers", pairs)

    def add_unstored(self, model):
        """A tied head, or one that another class adds, is a linear layer that no file holds."""
        known = {alias for matrix in self.matrices.values() for alias in matrix.transformers}
        known = {pattern_of(alias.replace("#", "*")) for alias in known}
        for module in sorted(in_transformers.quantizable_modules(model)):
            if (pattern := pattern_of(self.bare(module))) not in known:
                self.matrices[pattern].keep(role_by_name(f"{module}.weight") or "loader_keeps")
                self.matrices[pattern].transformers.add(pattern)

    def add_vllm(self, specimen, layers, read, renamed):
        """Gives the patterns that vLLM reads but never as FP8."""

        def entry_for(layer, stored):
            """vLLM renames the list's entries too, so its own name may not be the one to give."""
            ours, theirs = layer_of(stored).split("."), layer.name.split(".")
            crossings = [
                ".".join(ours[:kept] + theirs[dropped:])
                for kept in range(len(ours) + 1)
                for dropped in range(len(theirs) + 1)
            ]
            fits = (name for name in crossings if name and renamed(name) == [layer.name])
            return next(fits, "#")

        pairs = [(name, entry_for(layer, name)) for layer in layers for name in layer.stored]
        self.add_aliases("vllm", pairs)
        counts = Counter(pattern_of(self.bare(name)) for name in specimen.matrices)
        shifted = [pair for pair in pairs if "+" in "".join(self.matrix(pair[0]).vllm)]
        if offset := offset_of([[*map(NUMBER.findall, pair)] for pair in shifted]):
            self.counted = min((p for p in counts if counts[p] == offset), default=None)
        for layer in layers:
            if not layer.stored:
                name = entry_for(layer, "")
                self.matrices[pattern_of(self.bare(name))].keep("loader_keeps")
                self.matrices[pattern_of(self.bare(name))].vllm.add(pattern_of(name))
            elif len(layer.parts) > len(layer.stored):
                name = max(layer.stored, key=lambda name: specimen.tensors[name].shape[0])
                parts = layer.parts[: len(layer.parts) - len(layer.stored) + 1]
                self.matrix(name).split = split_of(name, parts, specimen.tensors)
                self.matrix(name).keep(None if self.matrix(name).split else "fused_layout")
        quantized = {name for layer in layers for name in layer.stored}
        return {pattern_of(self.bare(name)) for name in read - quantized}

    def joined_groups(self):
        """The linear patterns, in groups that are converted together or not at all."""
        groups = []
        for pattern in self.linear():
            matrix = self.matrices[pattern]
            names = {("t", n) for n in matrix.transformers} | {("v", n) for n in matrix.vllm}
            met = [group for group in groups if group[1] & names]
            groups = [group for group in groups if group not in met]
            patterns = {pattern}.union(*(group[0] for group in met))
            groups.append((patterns, names.union(*(group[1] for group in met))))
        return [patterns for patterns, _ in groups]
