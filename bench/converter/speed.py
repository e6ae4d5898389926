"""Times `halquant quantize` against `cp` and a PyTorch script, on a generated checkpoint.

Each run ends when its output is on the disk. Exits with 1 if halquant misses a target.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
MOST_TIMES_CP = 1.25
MOST_MEGABYTES = 512


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    megabytes: float  # never below this script's own, which a child inherits


def sync(folder: Path) -> None:
    for path in [*folder.iterdir(), folder, folder.parent]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def prepare_cache(folder: Path, cache: str) -> None:
    for path in folder.iterdir():
        with path.open("rb", buffering=0) as file:
            if cache == "cold":
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while cache == "warm" and file.read(1 << 20):
                pass


def measure(command: list[str], source: Path, cache: str) -> Run:
    output, log = source.with_name("output"), source.with_name("log")
    prepare_cache(source, cache)
    os.sync()
    to_log = [
        (os.POSIX_SPAWN_OPEN, 1, str(log), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    arguments = [*command, str(source), str(output)]
    start = time.perf_counter()
    child = os.posix_spawnp(command[0], arguments, os.environ, file_actions=to_log)
    _, status, usage = os.wait4(child, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed:\n{log.read_text()}")
    sync(output)
    seconds = time.perf_counter() - start
    shutil.rmtree(output)
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def report(cache: str, runs: dict[str, list[Run]]) -> bool:
    """Prints a row for each program, and gives whether halquant meets both targets."""
    seconds = {name: statistics.median(run.seconds for run in runs[name]) for name in runs}
    megabytes = {name: max(run.megabytes for run in runs[name]) for name in runs}
    for name, rounds in runs.items():
        times = sorted(run.seconds for run in rounds)
        print(
            f"| {cache} | {name} | {seconds[name]:.1f} ({times[0]:.1f} to {times[-1]:.1f}) "
            f"| {seconds[name] / seconds['cp']:.2f} "
            f"| {statistics.median(run.cpu_seconds for run in rounds):.1f} "
            f"| {megabytes[name]:.0f} |",
            flush=True,
        )
    fast = seconds["halquant"] <= MOST_TIMES_CP * seconds["cp"]
    return fast and megabytes["halquant"] < MOST_MEGABYTES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8, help="the checkpoint's least size")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=BUILD, help="on the disk to measure")
    parser.add_argument("--program", type=Path, default=BUILD / "bin/halquant")
    parser.add_argument("--no-pytorch", action="store_true")
    arguments = parser.parse_args()

    least_bytes = int(arguments.gigabytes * 1e9)
    needed = 2 * least_bytes + 10**9
    if shutil.disk_usage(arguments.folder).free < needed:
        sys.exit(f"{arguments.folder} needs {needed / 1e9:.0f} GB free")
    commands = {
        "cp": ["cp", "-r", "--reflink=never"],
        "halquant": [str(arguments.program), "quantize"],
    }
    if not arguments.no_pytorch:
        commands["PyTorch"] = [sys.executable, str(HERE / "with_pytorch.py")]

    met = True
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        source = Path(scratch) / "model"
        subprocess.check_call([sys.executable, HERE / "synthetic.py", source, str(least_bytes)])
        size = sum(path.stat().st_size for path in source.iterdir())
        print(f"{size / 1e9:.2f} GB, {len(os.sched_getaffinity(0))} cores\n")
        print("| page cache | program | seconds | times `cp` | CPU seconds | peak MB |")
        print("|---|---|---|---|---|---|")
        for cache in ("cold", "warm"):
            runs: dict[str, list[Run]] = {name: [] for name in commands}
            for _ in range(arguments.rounds):
                for name, command in commands.items():
                    runs[name].append(measure(command, source, cache))
            met &= report(cache, runs)
    print(
        f"\nAt most {MOST_TIMES_CP} times cp, under {MOST_MEGABYTES} MB:",
        "met" if met else "MISSED",
    )
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
