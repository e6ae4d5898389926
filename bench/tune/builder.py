"""Generates candidates, each as a shared library that halquant_bench can load."""

import hashlib
import os
import re
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from bench.common import Failure
from bench.tune import search
from bench.tune.generator import Generators, output_of
from bench.tune.tuned_file import TASKS, format_settings, parse_settings
from bench.tune.work import Plan, Work

TASK_CHOICES = [0, 0, 2, 32]  # As a generator lists them. 0 is the runtime's default.


@cache
def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


class Builder:
    def __init__(self, build: Path, work: Work, present: dict[str, str], left: list[str]) -> None:
        """`present` is the tuned file, and `left` names the knobs that are not to be searched."""
        self._build, self._work, self._present, self._left = build, work, present, left
        self._generators = Generators(build, work.target)
        self.commands = self._generators.commands

    def copy_program(self) -> None:
        """With Google Benchmark's library, which the other machine may lack."""
        program = self._build / "bin/halquant_bench"
        self._work.folder.mkdir(parents=True, exist_ok=True)
        output_of(["strip", "-o", str(self._work.program), str(program)])
        for library in re.findall(r"=> (\S*/libbenchmark\S*)", output_of(["ldd", str(program)])):
            shutil.copy(library, self._work.folder)

    def build_next(self, kernel: str) -> int:
        """Builds what the search wants next for this kernel, and gives how many that was."""
        plan = self._plan(kernel)
        wanted = search.proposals(plan, self._work.timings_of(kernel))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            outcomes = list(pool.map(partial(self._generate, kernel), wanted))

        def identity(settings: str, library: str) -> tuple[str, int | None]:
            return library, parse_settings(settings).get(TASKS)

        for settings, outcome in zip(wanted, outcomes, strict=True):
            if isinstance(outcome, Failure) and settings == plan.present:
                raise Failure(f"{kernel} cannot be generated as it is: {outcome}")
            if isinstance(outcome, Failure):
                plan.dropped[settings] = str(outcome)
            elif identity(settings, outcome) in {identity(*one) for one in plan.libraries.items()}:
                plan.dropped[settings] = "the same code as another"
            else:
                plan.libraries[settings] = outcome
        self._work.save_plans()
        return len(wanted)

    def _plan(self, kernel: str) -> Plan:
        program, *arguments = self.commands[kernel]
        generator = " ".join([_digest(Path(program)), *arguments])
        if kernel not in self._work.plans:
            knobs = self._generators.knobs(kernel)
            if not self._work.target.startswith("cuda"):
                knobs[TASKS] = TASK_CHOICES
            knobs |= {name: knobs[name][:1] for name in self._left if name in knobs}
            plan = Plan(generator, self._present.get(kernel, ""), knobs)
            if unknown := parse_settings(plan.present).keys() - knobs.keys():
                raise Failure(f"{kernel} has no knob named {min(unknown)}")
            self._work.plans[kernel] = plan
        if self._work.plans[kernel].generator != generator:
            raise Failure(f"the generator of {kernel} has changed; --restart begins a new search")
        return self._work.plans[kernel]

    def _generate(self, kernel: str, settings: str) -> str | Failure:
        """The name of the library, which is that of its code."""
        knobs = {name: value for name, value in parse_settings(settings).items() if name != TASKS}
        with tempfile.TemporaryDirectory(dir=self._work.folder) as scratch:
            stem = f"{scratch}/candidate"
            try:
                self._generators.run(kernel, f"knobs={format_settings(knobs)}", stem=stem)
                output_of(["cc", "-shared", "-s", "-o", f"{stem}.so", f"{stem}.o", "-lm"])
            except Failure as failure:
                return failure
            name = f"{_digest(Path(f'{stem}.o'))}.so"
            os.replace(f"{stem}.so", self._work.folder / name)
        return name
