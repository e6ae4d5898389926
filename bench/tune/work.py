"""The folder in which a search lives, and which travels between the two machines.

Building writes plan.json and the libraries, and timing writes timings.json alone. Candidates are
known by their settings: the knobs that differ from their defaults, as in a tuned file.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.common import Failure, read_document, write_whole
from bench.tune.tuned_file import is_retired

PLAN = "halquant-tune-plan"
TIMINGS = "halquant-tune-timings"
VERSION = 1


@dataclass
class Plan:
    """For one kernel."""

    generator: str  # A digest of the program and its arguments.
    present: str
    knobs: dict[str, list[int]]  # The default, and then the choices.
    libraries: dict[str, str] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)  # Why a candidate has no library.


@dataclass
class Timings:
    """For one kernel. A speedup is over the present settings."""

    speedups: dict[str, float] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    finalists: list[str] = field(default_factory=list)
    winner: str | None = None
    winners_speedup: float = 1.0


class Work:
    def __init__(self, folder: Path, target: str) -> None:
        self.folder = folder.absolute()
        self.target = target
        self.program = self.folder / "halquant_bench"
        self.plans: dict[str, Plan] = {}
        self.timings: dict[str, Timings] = {}
        self.hardware = ""
        try:
            if (path := self.folder / "plan.json").exists():
                plan = read_document(path, PLAN, VERSION)
                if plan["target"] != target:
                    raise Failure(f"{path} is for {plan['target']}, and not for {target}")
                self.plans = {name: Plan(**one) for name, one in plan["kernels"].items()}
            if (path := self.folder / "timings.json").exists():
                timings = read_document(path, TIMINGS, VERSION)
                self.hardware = timings["hardware"]
                self.timings = {name: Timings(**one) for name, one in timings["kernels"].items()}
        except (KeyError, TypeError, AttributeError) as error:
            raise Failure(f"{path} is damaged: {error!r}") from None

    def live_kernels(self) -> list[str]:
        """Those of the plan but the retired ones, which stay in the files as they are."""
        return [kernel for kernel in self.plans if not is_retired(self.target, kernel)]

    def timings_of(self, kernel: str) -> Timings:
        return self.timings.setdefault(kernel, Timings())

    def untimed(self, kernel: str) -> list[str]:
        plan, timings = self.plans[kernel], self.timings_of(kernel)
        seen = {plan.present, *timings.speedups, *timings.refused}
        return [settings for settings in plan.libraries if settings not in seen]

    def save_plans(self) -> None:
        kernels = {name: asdict(plan) for name, plan in self.plans.items()}
        self._save("plan.json", format=PLAN, target=self.target, kernels=kernels)

    def save_timings(self) -> None:
        kernels = {name: asdict(timings) for name, timings in self.timings.items()}
        self._save("timings.json", format=TIMINGS, hardware=self.hardware, kernels=kernels)

    def _save(self, name: str, **fields: object) -> None:
        write_whole(self.folder / name, json.dumps({"version": VERSION} | fields, indent=1) + "\n")
