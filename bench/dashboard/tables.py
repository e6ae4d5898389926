"""Fills the tables of a Markdown page from result files.

A table stands between `<!-- VIEW of RUN, TARGET -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable, Iterable
from statistics import median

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


def _tensor(row: Row) -> str:
    return f"{_shape(row)} {row['dtype']}"


def _percent(row: Row | None, contender: str = OURS) -> str:
    value = share(row, contender) if row else None
    return "" if value is None else f"{100 * value:.0f}"


def _microseconds(seconds: float) -> str:
    return f"{float(f'{seconds * 1e6:.3g}'):,g}"


def _seconds(row: Row, name: str = OURS) -> str:
    seconds = row["contenders"].get(name, {}).get("seconds")
    return _microseconds(seconds) if seconds else ""


def _in(rows: Iterable[Row], *groups: str) -> list[Row]:
    return [row for row in rows if row["group"] in groups]


def _peers(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row["contenders"] if name != OURS))


def operators(rows: list[Row]) -> Table:
    def peer(row: Row, name: str) -> str:
        result = row["contenders"].get(name, {})
        differing = f" ({result['differing']:,})" if result.get("differing") else ""
        scalar = ", not vectorized" if result.get("vectorized") is False else ""
        return _percent(row, name) + differing + scalar

    def untuned(row: Row) -> str:
        seconds = row.get("untuned_seconds")
        return f"{100 * row['copy_seconds'] / seconds:.0f}" if seconds else ""

    alone = {row["operator"]: row for row in _in(rows, "threads") if row["threads"] == 1}
    rows = _in(rows, "memory")
    columns: dict[str, Callable[[Row], str]] = {
        "operator": lambda row: row["operator"],
        "tensor": _tensor,
        OURS: lambda row: peer(row, OURS),
        "untuned": untuned,
    }
    if alone:
        columns["one thread"] = lambda row: _percent(alone.get(row["operator"]))
    peers = _peers(rows)
    return [[*columns, *peers]] + [
        [cell(row) for cell in columns.values()] + [peer(row, name) for name in peers]
        for row in rows
    ]


def _crossed(rows: list[Row], head: Callable[[Row], str], cell: Callable[[Row], str]) -> Table:
    """A line for each operator, and a column for each head."""
    cells = {(row["operator"], head(row)): cell(row) for row in rows}
    heads = list(dict.fromkeys(map(head, rows)))
    return [["operator", *heads]] + [
        [name, *(cells.get((name, column), "") for column in heads)]
        for name in dict.fromkeys(row["operator"] for row in rows)
    ]


def variations(rows: list[Row]) -> Table:
    def head(row: Row) -> str:
        heads = {"dtypes": row["dtype"], "short_rows": f"rows of {row['shape'][-1]}"}
        return str(heads.get(row["group"], _shape(row)))

    main = {row["operator"] for row in _in(rows, "ragged")}
    varied = _in(rows, "dtypes", "short_rows", "ragged")
    return _crossed([row for row in varied if row["operator"] in main], head, _percent)


def further(rows: list[Row]) -> Table:
    """The variations of the operators that `variations` leaves out."""
    main = {row["operator"] for row in _in(rows, "ragged")}
    return [["operator", "tensor", OURS]] + [
        [row["operator"], _tensor(row), _percent(row)]
        for row in _in(rows, "dtypes", "short_rows")
        if row["operator"] not in main and not row["operator"].endswith("backward")
    ]


def small(rows: list[Row]) -> Table:
    rows = [row for row in _in(rows, "upstream") if len(row["contenders"]) > 1]
    names = [OURS, *_peers(rows)]
    return [["operator", "tensor", "copy", *names]] + [
        [row["operator"], _tensor(row), _microseconds(row["copy_seconds"])]
        + [_seconds(row, name) for name in names]
        for row in rows
    ]


def sizes(rows: list[Row]) -> Table:
    scaled = {row["operator"] for row in _in(rows, "sizes")}
    counts = {row["shape"][0] for row in _in(rows, "sizes")}
    tensors = {(row["dtype"], row["shape"][-1]) for row in _in(rows, "sizes")}
    rows = [
        row
        for row in _in(rows, "memory", "sizes")
        if row["operator"] in scaled
        and (row["dtype"], row["shape"][-1]) in tensors
        and {row["shape"][0], 10 * row["shape"][0]} & counts
    ]
    rows.sort(key=lambda row: row["shape"])
    return _crossed(rows, _shape, _seconds)


def calls(rows: list[Row]) -> Table:
    times = sorted((row["host_seconds"], row["operator"]) for row in _in(rows, "call"))
    if not times:
        return []
    ends = [f"{_microseconds(seconds)} ({name})" for seconds, name in (times[0], times[-1])]
    middle = _microseconds(median(seconds for seconds, _ in times))
    return [["quickest", "median", "slowest"], [ends[0], middle, ends[1]]]


def speedups(rows: list[Row]) -> Table:
    table = [["operator", "tensor", "µs", "share of a copy", f"{COMPILED}, µs", "times as fast"]]
    for row in _in(rows, "memory"):
        if ratio := engines.ratio(row, COMPILED):
            figures = [_seconds(row), _percent(row), _seconds(row, COMPILED), f"{1 / ratio:.1f}"]
            table.append([row["operator"], _tensor(row), *figures])
    return table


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


BY_WORKLOAD = (operators, variations, further, small, sizes, calls, speedups, experts)
VIEWS = {view.__name__: view for view in (*BY_WORKLOAD, decode, standings)}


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
