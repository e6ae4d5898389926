"""The result file of scripts/bench. docs/benchmarks.md gives its format."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.common import Failure, read_document, write_whole

FORMAT = "halquant-bench"
VERSION = 1
OURS = "halquant"

Run = dict[str, Any]
Row = dict[str, Any]
Check = tuple[str, Callable[[Any], bool]]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e300  # A NaN fails too.


TEXT: Check = "text", lambda value: isinstance(value, str)
COUNT: Check = "a number, 0 or more", _is_number
POSITIVE: Check = "a number above 0", lambda value: _is_number(value) and value > 0
OBJECT: Check = "an object", lambda value: isinstance(value, dict)
LIST: Check = "a list", lambda value: isinstance(value, list)
SHAPE: Check = "a list of sizes", lambda value: LIST[1](value) and all(map(_is_number, value))

RUN_FIELDS = dict.fromkeys(["name", "date", "commit"], TEXT)
RUN_FIELDS |= {"hardware": OBJECT, "versions": OBJECT, "rows": LIST}
ROW_FIELDS = dict.fromkeys(["group", "target", "operator", "dtype"], TEXT)
ROW_FIELDS |= {"shape": SHAPE, "threads": COUNT, "bytes": POSITIVE, "copy_seconds": POSITIVE}
ROW_FIELDS |= {"noise": COUNT, "contenders": OBJECT}
OPTIONAL = {"host_seconds": POSITIVE, "untuned_seconds": POSITIVE, "differing": COUNT}


def _check(where: str, found: Any, fields: dict[str, Check]) -> None:
    if not isinstance(found, dict):
        raise Failure(f"{where} must be an object")
    given = {name: check for name, check in OPTIONAL.items() if name in found}
    for name, (wanted, holds) in (fields | given).items():
        if not holds(found.get(name)):
            raise Failure(f"{where}: {name} must be {wanted}")


def load(path: Path) -> Run:
    run = read_document(path, FORMAT, VERSION)
    _check(str(path), run, RUN_FIELDS)
    for index, row in enumerate(run["rows"], 1):
        where = f"{path}, row {index}"
        _check(where, row, ROW_FIELDS)
        for name, result in ({OURS: None} | row["contenders"]).items():
            skipped = name != OURS and isinstance(result, dict) and "skipped" in result
            _check(
                f"{where}, {name}", result, {"skipped": TEXT} if skipped else {"seconds": POSITIVE}
            )
    return run


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value


def save(path: Path, run: Run) -> None:
    """A line for each row, so that two files can be compared as text."""
    head: Run = {"format": FORMAT, "version": VERSION} | run
    rows = ",\n".join(f"  {json.dumps(_rounded(row))}" for row in head.pop("rows"))
    fields = "".join(f" {json.dumps(key)}: {json.dumps(value)},\n" for key, value in head.items())
    write_whole(path, f'{{\n{fields} "rows": [\n{rows}\n ]\n}}\n')


def share(row: Row, contender: str = OURS) -> float | None:
    """Of the copy's bandwidth."""
    seconds = row["contenders"].get(contender, {}).get("seconds")
    return None if seconds is None else float(row["copy_seconds"] / seconds)
