"""Runs the generators of a build's kernels."""

import subprocess
from pathlib import Path

from bench.common import Failure


def output_of(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    except subprocess.TimeoutExpired:
        raise Failure(f"{command[0]} did not finish") from None
    if done.returncode != 0:
        raise Failure(done.stderr.strip()[:300] or f"{command[0]} ended with {done.returncode}")
    return done.stdout


class Generators:
    def __init__(self, build: Path, target: str) -> None:
        lines = (build / "kernels/commands.tsv").read_text().splitlines()
        rows = [line.split("\t") for line in lines]
        self.commands = {kernel: rest for name, kernel, *rest in rows if name == target}
        if not self.commands:
            known = ", ".join(dict.fromkeys(row[0] for row in rows))
            raise Failure(f"{target} cannot be tuned; this build has {known}")

    def run(self, kernel: str, *parameters: str, stem: str = "unused") -> str:
        program, operator, *rest = self.commands[kernel]
        return output_of([program, operator, "candidate", stem, *rest, *parameters])

    def knobs(self, kernel: str) -> dict[str, list[int]]:
        """The default of each, and then its choices."""
        lines = self.run(kernel, "list_knobs=true").splitlines()
        return {name: list(map(int, values)) for name, *values in map(str.split, lines)}
