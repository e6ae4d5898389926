"""The list of families in docs/families.md."""

import textwrap
from collections import defaultdict
from pathlib import Path

PAGE = Path(__file__).resolve().parents[3] / "docs/families.md"
MARK = "<!-- scripts/families --update writes the rest of this page. -->\n"
HEADER = """
| transformers, CPU | transformers, GPU | vLLM | count | `model_type` |
|---|---|---|---|---|
"""
ORDER = ["reads", "untested", "fails"]


def listing(by_model_type):
    groups, refused = defaultdict(list), []
    for name, family in sorted(by_model_type.items()):
        verdicts = tuple(family["loaders"].values())
        (groups[verdicts] if "reads" in verdicts else refused).append(f"`{name}`")
    rows = [
        f"| {' | '.join(verdicts)} | {len(groups[verdicts])} | {', '.join(groups[verdicts])} |\n"
        for verdicts in sorted(groups, key=lambda verdicts: [*map(ORDER.index, verdicts)])
    ]
    rest = f"These {len(refused)} are refused: {', '.join(refused)}."
    return f"{HEADER}{''.join(rows)}\n{textwrap.fill(rest, 100, break_on_hyphens=False)}\n"


def write(by_model_type):
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + listing(by_model_type))
