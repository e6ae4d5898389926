"""Fills the tables of a Markdown page from result files.

A table stands between `<!-- VIEW of RUN, TARGET -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable, Iterable
from statistics import median

from bench.common import Failure
from bench.results import OURS, Row, Run, share

Table = list[list[str]]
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
    def time(row: Row, name: str) -> str:
        seconds = row["contenders"].get(name, {}).get("seconds")
        return _microseconds(seconds) if seconds else ""

    rows = [row for row in _in(rows, "upstream") if len(row["contenders"]) > 1]
    names = [OURS, *_peers(rows)]
    return [["operator", "tensor", "copy", *names]] + [
        [row["operator"], _tensor(row), _microseconds(row["copy_seconds"])]
        + [time(row, name) for name in names]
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
    return _crossed(rows, _shape, lambda row: _microseconds(row["contenders"][OURS]["seconds"]))


def calls(rows: list[Row]) -> Table:
    times = sorted((row["host_seconds"], row["operator"]) for row in _in(rows, "call"))
    if not times:
        return []
    ends = [f"{_microseconds(seconds)} ({name})" for seconds, name in (times[0], times[-1])]
    middle = _microseconds(median(seconds for seconds, _ in times))
    return [["quickest", "median", "slowest"], [ends[0], middle, ends[1]]]


VIEWS = {view.__name__: view for view in (operators, variations, further, small, sizes, calls)}


def filled(page: str, runs: list[Run]) -> str:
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
