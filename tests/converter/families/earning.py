"""Makes a family's entry: surveys the loaders, then keeps each layer that fails the trial."""

import copy
import re
from collections import Counter, deque

import in_vllm
from entries import Entry
from names import pattern_of
from specimens import Misread
from table import cut
from trial import LOADERS, or_none


def surveyed(model_type, trial):
    entry = Entry(model_type, trial.specimens[0].model.base_model_prefix)
    for specimen in trial.specimens:
        entry.add_stored(specimen)
        for model in specimen.readers.values():
            entry.add_transformers(model, specimen)
    for specimen in trial.specimens:
        entry.add_unstored(specimen.model)
    return entry


def without(entry, patterns):
    entry = copy.deepcopy(entry)
    for pattern in patterns:
        entry.matrices[pattern].keep("loader_keeps")
    return entry


def are_most_weights(patterns, entry, trial):
    """Of each stack of layers, since a tiny model's stacks are not in proportion."""
    linear, lost = entry.linear(), Counter()
    tensors = {
        entry.bare(k): v for s in trial.specimens if s.is_plain for k, v in s.tensors.items()
    }
    for name, tensor in tensors.items():
        if (pattern := pattern_of(name)) in linear:
            lost[cut(pattern)[0]] += tensor.numel() * (1 if pattern in patterns else -1)
    stacks = [balance for stack, balance in lost.items() if stack] or lost.values()
    return bool(patterns) and all(balance > 0 for balance in stacks)


def culprits(trial, entry, loader, specimens=None, among=None):
    """Each linear pattern that fails in the loader, and how. Found by halving."""
    linear, failures, causes = {*entry.linear()} & (among or {*entry.matrices}), {}, []
    pending = deque([[group & linear for group in entry.joined_groups() if group & linear]])
    while pending:
        groups = pending.popleft()
        patterns = set().union(*groups)
        failure = trial.failure(without(entry, linear - patterns), loader, specimens)
        causes.append(str(failure))
        if failure is None:
            continue
        if causes == [str(failure)] * 7:  # the whole, its halves and its quarters
            return dict.fromkeys(linear, failure)
        if len(groups) > 1:
            pending += [groups[: len(groups) // 2], groups[len(groups) // 2 :]]
        else:
            failures |= dict.fromkeys(patterns, failure)
    return failures


def settle_other(entry, trial, specimen):
    """For another configuration or naming, only the matrices that tell it from the rest are kept.
    If transformers fails on it alone, or misreads it, they make the program refuse it."""
    own = entry.patterns_in(specimen).difference(*map(entry.patterns_in, trial.specimens))
    for loader in LOADERS[:2] if own else []:
        if not (failure := trial.failure(entry, loader, [specimen])):
            continue
        entry = without(entry, culprits(trial, entry, loader, [specimen], own))
        trial.notes.append(f"{loader}, with {min(own)}: {failure!r:.200}")
        failure = trial.failure(entry, loader, [specimen])
        if isinstance(failure, Misread) or (failure and not trial.failure(entry, loader)):
            trial.notes.append(f"refused with {min(own)}")
            for pattern in own:
                entry.matrices[pattern].role = "refused"
    return entry


def with_vllm(entry, trial):
    """Also gives the patterns that vLLM never reads as FP8."""
    entry, unquantized = copy.deepcopy(entry), set()
    for specimen in trial.served():
        if survey := or_none(in_vllm.survey, trial.source(specimen)):
            unquantized |= entry.add_vllm(specimen, *survey)
    return entry, unquantized & {*entry.linear()}


def settle(entry, trial, loader):
    """Keeps what the loader cannot read. Where that is most of the model and the loader says so
    itself, the others' users are better served by a report that names it."""
    failures = culprits(trial, entry, loader)
    for failure in {str(f): f for f in failures.values()}.values():
        patterns = sorted(p for p, f in failures.items() if str(f) == str(failure))
        cause = re.sub(r"\s+", " ", repr(failure))[:200]
        trial.notes.append(f"{loader}: {', '.join(patterns[:3])} ({len(patterns)}): {cause}")
    kept = without(entry, failures)
    silent = {pattern for pattern, failure in failures.items() if isinstance(failure, Misread)}
    if not are_most_weights(failures, entry, trial) and not trial.failure(kept, loader):
        return kept, "reads" if trial.outcome(kept, loader) else "untested"
    if loader == "vllm" and are_most_weights(silent, entry, trial):
        return entry, "fails"
    return without(entry, silent), "fails"


def earn(model_type, trial):
    entry, unquantized = with_vllm(surveyed(model_type, trial), trial)
    if not are_most_weights(unquantized, entry, trial):
        entry = without(entry, unquantized)
    specimens, verdicts = trial.specimens, {}
    trial.specimens = [specimen for specimen in specimens if specimen.is_plain]
    for loader in LOADERS[:2]:
        entry, _ = settle(entry, trial, loader)
    seen = set()
    for specimen in specimens:
        if not entry.patterns_in(specimen) <= seen:
            entry = settle_other(entry, trial, specimen)
        seen |= entry.patterns_in(specimen)
    trial.specimens = specimens
    for loader in LOADERS:
        entry, verdicts[loader] = settle(entry, trial, loader)
    # What was kept for one loader may have cured another.
    for loader in LOADERS:
        if verdicts[loader] == "fails" and trial.outcome(entry, loader) is True:
            verdicts[loader] = "reads"
    converts = any(trial.conversions(entry, specimen) for specimen in trial.specimens)
    if "reads" not in verdicts.values() or not converts:
        trial.notes.append(f"refused: {trial.refusal and trial.refusal.strip()}")
        return without(entry, entry.linear()), dict.fromkeys(LOADERS, "untested")
    return entry, verdicts
