"""The list of families in docs/families.md."""

import textwrap
from collections import defaultdict
from pathlib import Path

from formats import COMPRESSED, SCHEMES

PAGE = Path(__file__).resolve().parents[3] / "docs/families.md"
MARK = "<!-- scripts/families --update writes the rest of this page. -->\n"
HEADER = """
| transformers, CPU | transformers, GPU | vLLM | count | `model_type` |
|---|---|---|---|---|
"""
ORDER = ["reads", "untested", "fails"]

LOADER_NAMES = {
    "transformers": "transformers",
    "transformers_dequantize": "`dequantize=True`",
    "transformers_cpu": "transformers, CPU",
    "transformers_gpu": "transformers, GPU",
    "vllm": "vLLM",
}
SITUATIONS = {"dense": "dense", "experts": "experts", "stacked": "stacked experts"}


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def usual_verdicts(family, scheme):
    """The situation that a conversion of the family's usual checkpoint is in, and its verdicts."""
    rows = [row for row in family.get("schemes", []) if scheme in row["names"]]
    verdicts = rows[0].get("verdicts", {}) if rows else {}
    situation = next((name for name in ("experts", "stacked", "dense") if name in verdicts), None)
    return situation, verdicts.get(situation, {})


def counts(by_model_type):
    loaders = ["transformers", "transformers_dequantize", "vllm"]
    text = f"| scheme | {' | '.join(map(LOADER_NAMES.get, loaders))} |\n|---|---|---|---|\n"
    for scheme in COMPRESSED:
        found = [usual_verdicts(family, scheme)[1] for family in by_model_type.values()]
        columns = ([verdicts.get(loader) for verdicts in found] for loader in loaders)
        cells = (f"{one.count('reads')} read, {one.count('fails')} fail" for one in columns)
        text += f"| `{scheme}` | {' | '.join(cells)} |\n"
    return text


def failures(by_model_type):
    groups = defaultdict(list)
    for name, family in sorted(by_model_type.items()):
        schemes = defaultdict(list)
        for scheme in SCHEMES:
            situation, verdicts = usual_verdicts(family, scheme)
            failing = [LOADER_NAMES[k] for k, verdict in verdicts.items() if verdict == "fails"]
            outcome = "; ".join(failing) if "reads" in verdicts.values() else "all: it is refused"
            if failing:
                schemes[SITUATIONS[situation], outcome].append(scheme)
        for (situation, outcome), names in schemes.items():
            groups[situation, outcome, quoted(names)].append(name)
    rows = (f"| {' | '.join(key)} | {quoted(groups[key])} |\n" for key in sorted(groups))
    return f"| model | fails in | schemes | `model_type` |\n|---|---|---|---|\n{''.join(rows)}"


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
    sections = [
        f"## Block FP8\n{listing(by_model_type)}",
        f"## The other schemes\n\nFamilies, as they are usually saved:\n\n{counts(by_model_type)}",
        failures(by_model_type),
    ]
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + "\n".join([MARK, *sections]))
