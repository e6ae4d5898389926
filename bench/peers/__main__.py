"""Times every workload beside a copy and the peers, and writes one result file."""

import argparse
import datetime
import math
import platform
from pathlib import Path
from typing import Any

from tqdm import tqdm

from bench import engines, machine, results
from bench.common import ROOT, Failure, regex, run
from bench.server import Server

# The plain formulas hold many f32 copies of a tensor at once.
MOST_VALUES_FOR_PEERS = 1 << 28


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="A workload is named group/target/operator/dtype/shape, in the group decode "
        "/calls:N, and on a CPU /threads:N.",
    )
    add = parser.add_argument
    add("output", type=Path, nargs="?", help="the file to write; by default in build/results/")
    add("--filter", type=regex, default="", metavar="REGEX", help="the workloads to run")
    add("--peers", type=regex, default="", metavar="REGEX", help="those that the peers run too")
    add("--values", type=regex, default="", metavar="REGEX", help="those of them that are checked")
    add("--no-peers", action="store_true", help="halquant alone, without PyTorch")
    add("--target", help="one target, in place of the best of the CPU and of the GPU")
    add("--rows", type=int, metavar="N", help="of the usual shape (default: 8192; GPU: 32768)")
    add("--list", action="store_true", help="print the workloads' names, and run nothing")
    add("--overwrite", action="store_true", help="replace the output if it exists")
    add("--commit", help="what to record, if the program was built elsewhere")
    add("--program", type=Path, default=ROOT / "build/bin/halquant_bench")
    return parser.parse_args()


def full_name(workload: dict[str, Any]) -> str:
    return f"{workload['group']}/{workload['name']}"


def peers_run(workload: dict[str, Any], options: argparse.Namespace) -> bool:
    fits = math.prod(workload["shape"]) <= MOST_VALUES_FOR_PEERS
    return fits and not options.no_peers and bool(options.peers.search(full_name(workload)))


def measure(server: Server, workload: dict[str, Any], options: argparse.Namespace) -> results.Row:
    row = {key: value for key, value in workload.items() if key != "name"}
    found: results.Row = {"contenders": {results.OURS: {}}}
    if peers_run(workload, options):
        from bench.peers import contest

        counted = options.values.search(full_name(workload))
        ours = server.ask("outputs", name=workload["name"])["attached"] if counted else None
        found = contest.run(workload, ours)
    contenders = found.pop("contenders")
    # Last, so that no compilation lies between the peers' times and ours.
    figures = server.ask("time", name=workload["name"])
    contenders[results.OURS]["seconds"] = figures.pop("seconds")
    return row | found | figures | {"bytes": int(figures["bytes"]), "contenders": contenders}


def summary(name: str, row: results.Row) -> str:
    def figure(result: dict[str, Any]) -> str:
        share = f"{row['copy_seconds'] / result['seconds']:.0%}"
        return f"{result['seconds'] * 1e6:.2f} us, {share}"

    timed = {who: result for who, result in row["contenders"].items() if "seconds" in result}
    return f"{name:<76} " + "; ".join(f"{who} {figure(one)}" for who, one in timed.items())


def print_standings(record: results.Run) -> None:
    rows = engines.with_engines(record)["rows"]
    for target in record["hardware"]:
        for one in engines.standings([row for row in rows if row["target"] == target]):
            print(
                f"{target}, halquant's time over {one.rival}'s in {one.cells} cells: "
                f"geometric mean {one.mean:.2f}, worst {one.worst:.2f} ({one.worst_cell})"
            )


def main() -> None:
    options = parse()
    now = datetime.datetime.now(datetime.UTC)
    output = options.output or ROOT / "build/results" / f"{now:%Y-%m-%d-%H%M%S}.json"
    if output.exists() and not options.overwrite and not options.list:
        raise Failure(f"{output} exists; --overwrite replaces it")

    with Server(options.program, options.target, options.rows) as server:
        listing = server.ask("benchmarks")
        wanted = [one for one in listing["benchmarks"] if options.filter.search(full_name(one))]
        if not wanted:
            raise Failure(f"no workload matches {options.filter.pattern}; --list shows them")
        if options.list:
            print("\n".join(map(full_name, wanted)))
            return

        versions = {"halquant": listing["version"], "Linux": platform.release()}
        if not options.no_peers:
            from bench.peers import contest, precompile

            versions |= contest.versions(on_cpu=any(one["threads"] for one in wanted))
            precompile.in_parallel([one for one in wanted if peers_run(one, options)])
        record: results.Run = {
            "name": output.stem,
            "date": f"{now:%Y-%m-%d}",
            "commit": options.commit or machine.commit(),
            "hardware": {
                t: machine.device_of(t) for t in sorted({one["target"] for one in wanted})
            },
            "versions": versions,
            "rows": [],
        }
        faults = []
        for workload in tqdm(wanted, unit="workload", disable=None):
            name = full_name(workload)
            try:
                row = measure(server, workload, options)
            except Failure as failure:
                faults.append(f"{name}: {failure}")
                continue
            if row["contenders"][results.OURS].get("differing"):
                faults.append(f"{name}: halquant's result is not the specified one")
            record["rows"].append(row)
            results.save(output, record)  # Each time, so that an interrupted run keeps its rows.
            tqdm.write(summary(name, row))
    print_standings(record)
    if record["rows"]:
        print(f"Wrote {output}")
    if faults:
        raise Failure("\n".join(faults))


run(main)
