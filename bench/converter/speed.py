"""Times `halquant quantize` against `cp` and llm-compressor, on a generated checkpoint.

Each run ends when its output is on the disk. Exits with 1 if halquant misses a target.
"""

import argparse
import os
import re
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
# For each scheme, the most time that it may take, as a multiple of cp's.
MOST_TIMES_CP = dict.fromkeys(["fp8-block", "fp8-row", "int8", "int4", "mxfp4", "mxfp8"], 1.25)
MOST_TIMES_CP["nvfp4"] = 1.5
LEAST_SPEEDUP = 5
MOST_MEGABYTES = 256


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
    start, imports = time.monotonic(), 0.0
    child = os.posix_spawnp(command[0], arguments, os.environ, file_actions=to_log)
    _, status, usage = os.wait4(child, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed:\n{log.read_text()}")
    sync(output)
    end = time.monotonic()
    if ready := re.search(r"^ready (\S+) (\S+)$", log.read_text(), re.M):
        start, imports = map(float, ready.groups())
    shutil.rmtree(output)
    return Run(end - start, usage.ru_utime + usage.ru_stime - imports, usage.ru_maxrss * 1024 / 1e6)


def median(runs: list[Run]) -> float:
    return statistics.median(run.seconds for run in runs)


def against_cp(program: Path, source: Path, rounds: int) -> tuple[dict[str, float], bool]:
    """Prints a table. Gives the seconds of each scheme with a warm cache, and if all are met."""
    commands = {"cp": ["cp", "-r", "--reflink=never"]}
    commands |= {name: [str(program), "quantize", "--scheme", name] for name in MOST_TIMES_CP}
    runs: dict[str, dict[str, list[Run]]] = {name: {"cold": [], "warm": []} for name in commands}
    for cache in ("cold", "warm"):
        for _ in range(rounds):
            for name, command in commands.items():
                runs[name][cache].append(measure(command, source, cache))

    print("| | cold, seconds | times `cp` | warm, seconds | times `cp` | CPU seconds | peak MB |")
    print("|---|---|---|---|---|---|---|")
    met = True
    for name, by_cache in runs.items():
        cells = []
        for cache, own in by_cache.items():
            ratio = median(own) / median(runs["cp"][cache])
            times = sorted(run.seconds for run in own)
            cells += [f"{median(own):.1f} ({times[0]:.1f} to {times[-1]:.1f})", f"{ratio:.2f}"]
            met &= ratio <= MOST_TIMES_CP.get(name, 1)
        cpu_seconds = statistics.median(run.cpu_seconds for run in by_cache["warm"])
        megabytes = max(run.megabytes for own in by_cache.values() for run in own)
        met &= megabytes < MOST_MEGABYTES
        print(f"| `{name}` | {' | '.join(cells)} | {cpu_seconds:.1f} | {megabytes:.0f} |")
    return {name: median(runs[name]["warm"]) for name in MOST_TIMES_CP}, met


def against_llm_compressor(python: Path, source: Path, ours: dict[str, float]) -> bool:
    """It takes minutes, so it runs once, and with a warm cache."""
    print("\n| llm-compressor | seconds | times halquant's | CPU seconds | peak MB |")
    print("|---|---|---|---|---|")
    met = True
    for name, seconds in ours.items():
        run = measure([str(python), str(HERE / "with_llm_compressor.py"), name], source, "warm")
        met &= run.seconds >= LEAST_SPEEDUP * seconds
        print(
            f"| `{name}` | {run.seconds:.0f} | {run.seconds / seconds:.1f} "
            f"| {run.cpu_seconds:.0f} | {run.megabytes:.0f} |",
            flush=True,
        )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8, help="the checkpoint's least size")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=BUILD, help="on the disk to measure")
    parser.add_argument("--program", type=Path, default=BUILD / "bin/halquant")
    parser.add_argument("--model", choices=["llama", "llama4"], default="llama")
    parser.add_argument("--peer", type=Path, help="a Python that has llm-compressor")
    arguments = parser.parse_args()

    least_bytes = int(arguments.gigabytes * 1e9)
    needed = 2 * least_bytes + 10**9
    if shutil.disk_usage(arguments.folder).free < needed:
        sys.exit(f"{arguments.folder} needs {needed / 1e9:.0f} GB free")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        source = Path(scratch) / "model"
        subprocess.check_call(
            [sys.executable, HERE / "synthetic.py", source, str(least_bytes), arguments.model]
        )
        size = sum(path.stat().st_size for path in source.iterdir())
        print(f"{size / 1e9:.2f} GB, {len(os.sched_getaffinity(0))} cores\n")
        ours, met = against_cp(arguments.program, source, arguments.rounds)
        if arguments.peer:
            met &= against_llm_compressor(arguments.peer, source, ours)
        else:
            print("\nllm-compressor: skipped, for want of --peer")
    print("\nThe targets are", "met." if met else "MISSED.")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
