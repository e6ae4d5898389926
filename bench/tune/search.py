"""Which candidates to try, and which to keep."""

from statistics import geometric_mean, median

from bench.tune.tuned_file import format_settings, parse_settings
from bench.tune.work import Plan, Timings

LEAST_GAIN = 1.02
MOST_LOSS = 0.97  # On any one workload.
ROUNDS_TO_WIN = 0.75

# For each workload and round, the present settings' time over a candidate's.
Ratios = list[list[float]]


def changed(plan: Plan, changes: dict[str, int]) -> str:
    settings = parse_settings(plan.present) | changes
    return format_settings({k: v for k, v in settings.items() if v != plan.knobs[k][0]})


def proposals(plan: Plan, timings: Timings) -> list[str]:
    """First each knob is changed alone. Then the changes that helped are joined, the best first."""
    singles = {
        changed(plan, {knob: value}): (knob, value)
        for knob, values in plan.knobs.items()
        for value in values[1:]
    }
    helpful = [settings for settings in singles if timings.speedups.get(settings, 0) >= LEAST_GAIN]
    joined: dict[str, int] = {}
    wanted = [plan.present, *singles]
    for settings in sorted(helpful, key=timings.speedups.__getitem__, reverse=True):
        joined.setdefault(*singles[settings])
        wanted.append(changed(plan, joined))
    return [one for one in dict.fromkeys(wanted) if one not in plan.libraries | plan.dropped]


def speedup(ratios: Ratios) -> float:
    return geometric_mean(map(median, ratios))


def is_clear_gain(ratios: Ratios) -> bool:
    rounds = [geometric_mean(one) for one in zip(*ratios, strict=True)]
    return (
        speedup(ratios) >= LEAST_GAIN
        and min(map(median, ratios)) >= MOST_LOSS
        and sum(ratio > 1 for ratio in rounds) >= ROUNDS_TO_WIN * len(rounds)
    )
