"""Searches the knobs of each kernel, and writes the clear gains to the target's tuned file.

The same command resumes a search. To time on another machine, take the steps one by one: `build`
here, `time` there on a copy of the work folder, and `write` here with its timings.json.
"""

import argparse
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from bench.common import ROOT, Failure, regex, run
from bench.server import Server
from bench.tune import tuned_file
from bench.tune.builder import Builder
from bench.tune.timer import Timer
from bench.tune.work import Work


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/tune",
        description=__doc__,
        epilog="`scripts/tune ascend` chooses Ascend's tiles by a model instead, and "
        "`scripts/tune autoschedulers` races Halide's autoschedulers.",
    )
    add = parser.add_argument
    add("step", nargs="?", choices=["build", "time", "write"], help="one step, in place of all")
    add("--target", help="by default the best of this CPU")
    add("--kernels", type=regex, default="", metavar="REGEX", help="the kernels to tune")
    add("--leave", action="append", default=[], metavar="KNOB", help="a knob not to search")
    add("--minutes", type=float, default=30, help="no kernel is begun after that (default: 30)")
    add("--restart", action="store_true", help="forget the search, and start from the tuned file")
    add("--work", type=Path, help="the search's folder (default: build/tune/TARGET)")
    add("--tuned", type=Path, default=ROOT / "generators/tuned", help="the tuned files' folder")
    add("--build", type=Path, default=ROOT / "build", help="the CMake build")
    options = parser.parse_args()
    if options.step and not options.target:
        parser.error(f"{options.step} needs --target")
    if options.restart and options.step in ("time", "write"):
        parser.error(f"{options.step} needs the search that --restart would forget")
    return options


def within_budget(kernels: Iterable[str], options: argparse.Namespace) -> Iterator[str]:
    """The wanted ones, the most used dtypes first."""
    wanted = [kernel for kernel in kernels if options.kernels.search(kernel)]
    if not wanted:
        raise Failure(f"no kernel that can be tuned matches {options.kernels.pattern}")
    wanted.sort(key=lambda kernel: ("e5m2" in kernel, "bf16" not in kernel, "hif8" in kernel))
    deadline = time.monotonic() + 60 * options.minutes
    with tqdm(wanted, unit="kernel", disable=None) as progress:
        for done, kernel in enumerate(progress):
            if time.monotonic() >= deadline:
                tqdm.write(f"Out of time, with {len(wanted) - done} kernels left to resume with.")
                return
            progress.set_postfix_str(kernel)
            yield kernel


def report(work: Work, kernel: str) -> None:
    timings = work.timings_of(kernel)
    outcome = "stays"
    if timings.winner is not None:
        outcome = f"{timings.winners_speedup:.2f}x with {timings.winner or 'the defaults'}"
    tqdm.write(f"{kernel:<50} {len(timings.speedups):>3} timed, {outcome}")
    for settings, reason in timings.refused.items():
        tqdm.write(f"  refused {settings}: {reason}")


def write(work: Work, path: Path) -> None:
    now = tuned_file.read(path)
    changes = {}
    for kernel in work.live_kernels():
        winner = work.timings_of(kernel).winner
        if winner is None or now.get(kernel, "") == winner:
            continue
        if now.get(kernel, "") in work.plans[kernel].libraries:
            changes[kernel] = winner
        else:
            print(f"{kernel} stays: {path} has settings that this search has not seen")
    if changes:
        tuned_file.update(path, changes, work.hardware)
    print(f"Kernels changed in {path}: {len(changes)}")


def report_retired(kernels: Iterable[str], target: str, place: Path) -> None:
    for kernel in kernels:
        if tuned_file.is_retired(target, kernel):
            print(f"{place} names {kernel}, which is retired, and is passed over")


def default_target(build: Path) -> str:
    with Server(build / "bin/halquant_bench") as server:
        return str(server.ask("benchmarks")["benchmarks"][0]["target"])


def main() -> None:
    options = parse()
    target = options.target or default_target(options.build)
    folder = options.work or options.build / "tune" / target
    path = options.tuned / f"{target}.txt"
    if options.restart:
        for name in ("timings.json", "plan.json"):
            (folder / name).unlink(missing_ok=True)
    work = Work(folder, target)
    if options.step in ("time", "write") and not work.plans:
        raise Failure(f"{folder} holds no search; the step `build` begins one")
    report_retired(work.plans | work.timings, target, folder)
    if options.step != "time":
        report_retired(tuned_file.read(path), target, path)

    if options.step == "write":
        write(work, path)
    elif options.step == "time":
        with Server(work.program, target) as server:
            timer = Timer(server, work)
            reachable = [kernel for kernel in work.live_kernels() if kernel in timer.reachable]
            for kernel in within_budget(reachable, options):
                timer.screen(kernel)
                timer.settle(kernel)
                report(work, kernel)
    else:
        builder = Builder(options.build, work, tuned_file.read(path), options.leave)
        builder.copy_program()
        if options.step == "build":
            built = sum(map(builder.build_next, within_budget(builder.commands, options)))
            print(f"New candidates in {folder}: {built}")
            return
        with Server(work.program, target) as server:
            timer = Timer(server, work)
            for kernel in within_budget(
                [k for k in builder.commands if k in timer.reachable], options
            ):
                while builder.build_next(kernel) or work.untimed(kernel):
                    timer.screen(kernel)
                timer.settle(kernel)
                report(work, kernel)
        write(work, path)


run(main)
