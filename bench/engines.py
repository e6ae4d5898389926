"""The decode race: halquant's times over those of its peers, and of the engines in engines.json."""

from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from bench.common import read_document
from bench.results import OURS, Row, Run

ENGINES = "best engine"
RECORD = read_document(Path(__file__).with_name("engines.json"), "halquant-engines", 1)
SECONDS = {
    (operator, RECORD["dtype"], rows, int(columns)): microseconds / 1e6
    for operator, widths in RECORD["microseconds"].items()
    for columns, times in widths.items()
    for rows, microseconds in zip(RECORD["rows"], times, strict=True)
}


class Standing(NamedTuple):
    """Of halquant's times over a rival's."""

    rival: str
    cells: int
    mean: float
    worst: float
    worst_cell: str


def with_engines(run: Run) -> Run:
    """They join the contenders of the race where it ran on their GPU, and nowhere else."""

    def joined(row: Row) -> Row:
        gpu = str(run["hardware"].get(row["target"])).partition(",")[0]
        seconds = SECONDS.get((row["operator"], row["dtype"], *row["shape"]))
        if row["group"] != "decode" or gpu != RECORD["hardware"] or seconds is None:
            return row
        return row | {"contenders": row["contenders"] | {ENGINES: {"seconds": seconds}}}

    return run | {"rows": list(map(joined, run["rows"]))}


def ratio(row: Row, rival: str) -> float | None:
    seconds = row["contenders"].get(rival, {}).get("seconds")
    return float(row["contenders"][OURS]["seconds"] / seconds) if seconds else None


def standings(rows: list[Row]) -> list[Standing]:
    """Against each rival that has a time in the race, the engines first."""
    rows = [row for row in rows if row["group"] == "decode"]
    found = []
    for rival in dict.fromkeys([ENGINES, *(name for row in rows for name in row["contenders"])]):
        cells = [(value, row) for row in rows if (value := ratio(row, rival))]
        if cells and rival != OURS:
            mean = geometric_mean(value for value, _ in cells)
            worst, row = max(cells, key=lambda cell: cell[0])
            cell = f"{row['operator']} {'x'.join(map(str, row['shape']))}"
            found.append(Standing(rival, len(cells), mean, worst, cell))
    return found
