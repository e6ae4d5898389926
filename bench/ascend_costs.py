"""Each Ascend kernel's modelled cost, which scripts/tune records and the dashboard shows."""

import json
from pathlib import Path
from typing import Any

from bench.common import read_document, write_whole

FORMAT = "halquant-ascend-costs"
VERSION = 1
PATH = Path(__file__).with_suffix(".json")

Cost = dict[str, Any]


def load(path: Path = PATH) -> dict[str, Cost]:
    return dict(read_document(path, FORMAT, VERSION)["kernels"])


def save(costs: dict[str, Cost], path: Path = PATH) -> None:
    """A line for each kernel, so that two files can be compared as text."""
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(cost)}" for name, cost in costs.items())
    write_whole(
        path, f'{{"format": "{FORMAT}", "version": {VERSION}, "kernels": {{\n{lines}\n}}}}\n'
    )
