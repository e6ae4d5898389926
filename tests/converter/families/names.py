"""The names of matrices, and the patterns that stand for them in the table."""

import re

NUMBER = re.compile(r"(?<![^._])\d+(?![^.])")


def is_matrix(tensor):
    return len(tensor.shape) > 1


def layer_of(name):
    return name.removesuffix(".weight")


def pattern_of(name):
    """`layers.*.mlp.up_proj` for `layers.3.mlp.up_proj.weight`."""
    return NUMBER.sub("*", layer_of(name))


def offset_of(numbers):
    """What a loader adds to the first number of each of several names, or 0."""
    firsts = {(int(ours[0]), int(theirs[0])) for ours, theirs in numbers if ours and theirs}
    offsets = {theirs - ours for ours, theirs in firsts}
    return max(offsets.pop(), 0) if len(firsts) > 1 and len(offsets) == 1 else 0


def alias_patterns(pairs, *, may_count):
    """The patterns of a loader's names, from (stored name, its name) for one stored pattern.

    A `*` repeats the stored name's number in that place. A `+` adds a count of layers to it.
    A `#` is a number that follows no rule.
    """
    by_shape = {}
    for stored, alias in pairs:
        numbers = NUMBER.findall(layer_of(stored)), NUMBER.findall(alias)
        by_shape.setdefault(NUMBER.sub("*", alias), []).append(numbers)
    patterns = set()
    for shape, numbers in by_shape.items():
        first, *rest = shape.split("*")
        stars = 0
        for place, text in enumerate(rest):
            seen = {theirs[place] for _, theirs in numbers}
            if all(ours[stars : stars + 1] == [theirs[place]] for ours, theirs in numbers):
                mark, stars = "*", stars + 1
            elif may_count and place == 0 and offset_of(numbers):
                mark, stars = "+", 1
            else:
                mark = seen.pop() if len(seen) == 1 and place > 0 else "#"
            first += mark + text
        patterns.add(first)
    return patterns
