"""Fills the tables of a Markdown page from result files.

A table stands between `<!-- VIEW of RUN, TARGET -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable, Iterable

from bench import engines
from bench.common import Failure
from bench.results import OURS, Row, Run, share

Table = list[list[str]]
COMPILED = "torch.compile"
MARKED = re.compile(r"(<!-- (\w+) of (\S+), (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _text(name: str) -> str:
    """A name from a file, which Markdown must not read as anything else."""
    return re.sub(r"[^\w .,:()-]|\b_|_\b", lambda found: f"&#{ord(found[0])};", name)


def _shape(row: Row) -> str:
    return "x".join(map(str, row["shape"]))


def _percent(row: Row | None) -> str:
    value = share(row) if row else None
    return "" if value is None else f"{100 * value:.0f}"


def _microseconds(seconds: float) -> str:
    return f"{float(f'{seconds * 1e6:.3g}'):,g}"


def _seconds(row: Row, name: str = OURS) -> str:
    seconds = row["contenders"].get(name, {}).get("seconds")
    return _microseconds(seconds) if seconds else ""


def _in(rows: Iterable[Row], *groups: str) -> list[Row]:
    return [row for row in rows if row["group"] in groups]


# Each operator counts under the first kind whose pattern it matches.
KINDS = {
    "affine, forward and backward": "affine",
    "QAT, forward and backward": "qat_(?!.*(tiny|softmax))",
    "QAT backward on tiny weights, or on a softmax": "qat",
    "RMSNorm with a static scale and offset": "rms_norm_quant",
    "RMSNorm, fused with a quantizer": "(add_)?norm",
    "SwiGLU, fused with a quantizer": "swiglu",
    "both orientations at once": "blockwise.*transposed|.*with_transpose",
    "a transposed matrix": ".*transposed",
    "to MX, NVFP4 or int4": "quantize_(mx|nv|int4)",
    "from MX, NVFP4 or int4": "dequantize_(mx|nv|int4)",
    "from 8 bits": "dequantize",
    "to 8 bits, by tensor": "quantize_tensor|encode|global_scale",
    "to 8 bits, by 128x128": ".*128x128",
    "to 8 bits, by row or 1x128": "",
}
WIDTHS = (1, 8, 16, 33, 64, 192, 576, 1001, 4096, 53248, 151936, 1 << 21)


def _span(rows: list[Row]) -> str:
    ends = (end(rows, key=lambda row: share(row) or 0) for end in (min, max) if rows)
    return " to ".join(dict.fromkeys(map(_percent, ends)))


def kinds(rows: list[Row]) -> Table:
    """The least and the greatest share of each kind of operator, on large and ragged tensors."""
    found: dict[str, list[Row]] = {}
    for row in _in(rows, "memory", "ragged"):
        kind = next(name for name, pattern in KINDS.items() if re.match(pattern, row["operator"]))
        found.setdefault(kind, []).append(row)
    heads = {"memory": "share of a copy", "ragged": "on ragged shapes"}
    groups = [group for group in heads if _in(rows, group)]
    return [["operators", *map(heads.__getitem__, groups)]] + [
        [kind, *(_span(_in(found[kind], group)) for group in groups)]
        for kind in reversed(KINDS)
        if kind in found
    ]


def _crossed(rows: list[Row], head: Callable[[Row], str], cell: Callable[[Row], str]) -> Table:
    """A line for each operator, and a column for each head."""
    cells = {(row["operator"], head(row)): cell(row) for row in rows}
    heads = list(dict.fromkeys(map(head, rows)))
    return [["operator", *heads]] + [
        [name, *(cells.get((name, column), "") for column in heads)]
        for name in dict.fromkeys(row["operator"] for row in rows)
    ]


def widths(rows: list[Row]) -> Table:
    rows = [
        row for row in _in(rows, "widths") if row["shape"][-1] in WIDTHS or row["shape"][0] == 1
    ]
    return _crossed(
        rows, lambda row: f"{row['shape'][-1]:,}" if row["shape"][0] > 1 else "one row", _percent
    )


def experts(rows: list[Row]) -> Table:
    """Microseconds by the rows in use, and in brackets as a percentage of the time for all."""
    rows = _in(rows, "experts")
    times = {row["operator"]: row["contenders"][OURS]["seconds"] for row in rows}

    def cell(row: Row) -> str:
        full = times.get(f"{row['operator']}_counts_all")
        part = f" ({100 * row['contenders'][OURS]['seconds'] / full:.1f})" if full else ""
        return _seconds(row) + part

    named = [(row, *row["operator"].partition("_counts_")) for row in rows]
    rows = [row | {"operator": name, "used": used} for row, name, _, used in named]
    return _crossed(rows, lambda row: f"{row['used']} of {_shape(row)}", cell)


def decode(rows: list[Row]) -> Table:
    """Microseconds, and in brackets over the best engine's. The share is at the most rows."""
    lines: dict[tuple[str, int], dict[int, Row]] = {}
    for row in _in(rows, "decode"):
        lines.setdefault((row["operator"], row["shape"][-1]), {})[row["shape"][0]] = row
    counts = sorted({count for line in lines.values() for count in line})
    if not counts:
        return []

    def ours(row: Row) -> str:
        ratio = engines.ratio(row, engines.ENGINES)
        return _seconds(row) + (f" ({ratio:.2f})" if ratio else "")

    def cells(line: dict[int, Row], cell: Callable[[Row], str]) -> list[str]:
        return [cell(line[count]) if count in line else "" for count in counts]

    heads = [f"{count:,} {'row' if count == 1 else 'rows'}" for count in counts]
    peers_heads = [f"{COMPILED}: {counts[0]:,}", *(f"{count:,}" for count in counts[1:])]
    table = [["operator", "width", *heads, "share of a copy", *peers_heads]]
    for (operator, width), line in lines.items():
        compiled = cells(line, lambda row: _seconds(row, COMPILED))
        largest = line.get(counts[-1])
        table.append([operator, str(width), *cells(line, ours), _percent(largest), *compiled])
    return table


def standings(rows: list[Row]) -> Table:
    return [["our time over that of", "cells", "geometric mean", "worst", "the worst cell"]] + [
        [one.rival, str(one.cells), f"{one.mean:.2f}", f"{one.worst:.2f}", one.worst_cell]
        for one in engines.standings(rows)
    ]


VIEWS = {view.__name__: view for view in (kinds, widths, experts, decode, standings)}


def filled(page: str, runs: list[Run]) -> str:
    runs = list(map(engines.with_engines, runs))

    def fill(marked: re.Match[str]) -> str:
        start, view, name, target, end = marked.groups()
        rows = [
            r for run in runs if run["name"] == name for r in run["rows"] if r["target"] == target
        ]
        table = VIEWS[view](rows) if view in VIEWS else []
        if len(table) < 2:
            raise Failure(f"the results have nothing for {start.strip()}")
        head, *lines = ["| " + " | ".join(map(_text, line)) + " |" for line in table]
        return "\n".join([start + head, "|---" * (head.count("|") - 1) + "|", *lines, end])

    return MARKED.sub(fill, page)
