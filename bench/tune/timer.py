"""Checks and races the candidates of a kernel. It needs neither Halide nor a compiler."""

from typing import Any

from bench import machine
from bench.common import Failure
from bench.server import Refused, Server
from bench.tune import search
from bench.tune.tuned_file import TASKS, parse_settings
from bench.tune.work import Work

FINALISTS = 2


class Timer:
    def __init__(self, server: Server, work: Work) -> None:
        self._server, self._work = server, work
        self.reachable = set(server.ask("kernels", target=work.target)["kernels"])
        hardware = machine.device_of(work.target)
        if work.hardware not in ("", hardware):
            raise Failure(f"{work.folder} holds times of {work.hardware}; --restart drops them")
        work.hardware = hardware

    def screen(self, kernel: str) -> None:
        """Checks each new candidate, and times it briefly."""
        fresh = self._work.untimed(kernel)
        if not fresh:
            return
        faults = {one: fault for one in fresh if (fault := self._fault(kernel, one))}
        sound = [one for one in fresh if one not in faults]
        speedups = {}
        try:
            speedups = self._speedups(kernel, sound)
        except Refused:  # One of them fails on large tensors only.
            for one in sound:
                try:
                    speedups |= self._speedups(kernel, [one])
                except Refused as refusal:
                    faults[one] = str(refusal)
        timings = self._work.timings_of(kernel)
        timings.refused |= faults
        timings.speedups |= speedups
        self._work.save_timings()

    def settle(self, kernel: str) -> None:
        """The best of many noisy times is too good, so the best candidates are measured anew."""
        timings = self._work.timings_of(kernel)
        promising = [one for one, gain in timings.speedups.items() if gain >= search.LEAST_GAIN]
        finalists = sorted(promising, key=timings.speedups.__getitem__, reverse=True)[:FINALISTS]
        if finalists == timings.finalists:
            return
        final = self._race(kernel, finalists, thorough=True)
        gains = {one: search.speedup(r) for one, r in final.items() if search.is_clear_gain(r)}
        timings.finalists = finalists
        timings.winner = max(gains, key=gains.__getitem__, default=None)
        timings.winners_speedup = max(gains.values(), default=1.0)
        self._work.save_timings()

    def _ask(self, what: str, kernel: str, candidates: list[str], **details: Any) -> Any:
        libraries = self._work.plans[kernel].libraries
        described = [
            {
                "library": str(self._work.folder / libraries[settings]),
                "tasks": parse_settings(settings).get(TASKS, 0),
            }
            for settings in candidates
        ]
        return self._server.ask(
            what, target=self._work.target, kernel=kernel, candidates=described, **details
        )

    def _fault(self, kernel: str, settings: str) -> str:
        try:
            workload = self._ask("check", kernel, [settings], patience=60)["difference"]
        except Refused as refusal:
            return str(refusal)
        return f"its bytes differ on {workload}" if workload else ""

    def _speedups(self, kernel: str, candidates: list[str]) -> dict[str, float]:
        ratios = self._race(kernel, candidates, thorough=False) if candidates else {}
        return {settings: search.speedup(one) for settings, one in ratios.items()}

    def _race(self, kernel: str, candidates: list[str], thorough: bool) -> dict[str, search.Ratios]:
        present = self._work.plans[kernel].present
        races = self._ask("race", kernel, [present, *candidates], thorough=thorough)["races"]
        return {
            settings: [
                [a / b for a, b in zip(race["calls"][0], race["calls"][index], strict=True)]
                for race in races
            ]
            for index, settings in enumerate(candidates, 1)
        }
