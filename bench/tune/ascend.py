"""Chooses the tile of each kernel for Ascend A2/A3 by the emitter's cost model."""

import argparse
import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from bench import ascend_costs
from bench.ascend_costs import Cost
from bench.common import ROOT, Failure, regex, run
from bench.tune import tuned_file
from bench.tune.generator import Generators

TARGET = "ascend_a2a3"
# The model sees one large tensor, and so none of what a larger tile wastes on a small one.
LEAST_GAIN = 0.05


def cost_of(generators: Generators, kernel: str, settings: str) -> Cost:
    report = json.loads(generators.run(kernel, "report_cost=true", f"knobs={settings}"))
    return {
        name: float(f"{value:.4g}") if isinstance(value, float) else value
        for name, value in report.items()
    }


def best_settings(generators: Generators, kernel: str) -> str:
    knobs = generators.knobs(kernel)
    cycles = {"": cost_of(generators, kernel, "")["cycles"] * (1 - LEAST_GAIN)}
    for values in itertools.product(*(choices for _, *choices in knobs.values())):
        chosen = zip(knobs, values, strict=True)
        settings = tuned_file.format_settings({k: v for k, v in chosen if v != knobs[k][0]})
        # The verifier refuses a tile that is too large, or that breaks another of a chip's rules.
        with suppress(Failure):
            if settings:
                cycles[settings] = cost_of(generators, kernel, settings)["cycles"]
    return min(cycles, key=cycles.__getitem__)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/tune ascend", description=__doc__)
    add = parser.add_argument
    add("build", type=Path, help=argparse.SUPPRESS)
    add("--kernels", type=regex, default="", metavar="REGEX", help="the kernels to tune")
    add("--tuned", type=Path, default=ROOT / "generators/tuned", help="the tuned files' folder")
    add("--costs", type=Path, default=ascend_costs.PATH, help="the record of all kernels' costs")
    add("--check", action="store_true", help="change nothing, and fail if that record is outdated")
    options = parser.parse_args()

    generators = Generators(options.build, f"{TARGET}_sim")
    kernels = list(generators.commands)
    wanted = list(filter(options.kernels.search, kernels))
    if not wanted:
        raise Failure(f"no kernel that can be tuned matches {options.kernels.pattern}")
    path = options.tuned / f"{TARGET}.txt"
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        if not options.check:
            winners = pool.map(partial(best_settings, generators), wanted)
            changes = dict(zip(wanted, winners, strict=True))
            tuned_file.update(path, changes, "the emitter's cost model, and no card")
        present = tuned_file.read(path)
        found = pool.map(lambda name: cost_of(generators, name, present.get(name, "")), kernels)
        costs = dict(zip(kernels, found, strict=True))

    if not options.check:
        ascend_costs.save(costs, options.costs)
        print(f"Wrote {path} and {options.costs}")
    elif (recorded := ascend_costs.load(options.costs)) != costs:
        stale = min(name for name in recorded | costs if recorded.get(name) != costs.get(name))
        raise Failure(f"{options.costs} is outdated for {stale}; run scripts/tune ascend")


run(main)
