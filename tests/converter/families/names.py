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


def is_counted_on(numbers):
    firsts = {(int(ours[0]), int(theirs[0])) for ours, theirs in numbers if ours}
    return len(firsts) > 1 and all(theirs == ours + len(firsts) for ours, theirs in firsts)


def alias_patterns(pairs):
    """The patterns of a loader's names, from (stored name, its name) for one stored pattern.

    A `*` repeats the stored name's number in that place. A `+` adds the count of layers to it.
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
            elif place == 0 and is_counted_on(numbers):
                mark, stars = "+", 1
            else:
                mark = seen.pop() if len(seen) == 1 and place > 0 else "#"
            first += mark + text
        patterns.add(first)
    return patterns
