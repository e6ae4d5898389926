"""Builds the page, which holds its data, its code and the charting library."""

import json
import re
from importlib import metadata
from pathlib import Path

from bench import ascend_costs, engines
from bench.results import Run

HERE = Path(__file__).parent


def _finite(value: object) -> object:
    """A browser's JSON has no NaN, which a field that we do not read could hold."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def _embedded(value: object) -> str:
    return json.dumps(_finite(value)).replace("<", "\\u003c")  # No text can end the script.


def render(runs: list[Run]) -> str:
    plotly = metadata.distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    parts = {
        "@RUNS@": _embedded(list(map(engines.with_engines, runs))),
        "@ENGINES@": _embedded(engines.RECORD | {"name": engines.ENGINES}),
        "@ASCEND@": _embedded(ascend_costs.load()),
        "@PLOTLY@": Path(str(plotly)).read_text(encoding="utf-8"),
        "@CHARTS@": (HERE / "charts.js").read_text(encoding="utf-8"),
    }
    template = (HERE / "page.html").read_text(encoding="utf-8")
    return re.sub("|".join(parts), lambda marker: parts[marker[0]], template)
