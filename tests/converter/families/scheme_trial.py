"""Has the loaders read a family in each scheme, in each situation that they treat differently."""

import copy
import functools
import itertools
import json
import re

import in_transformers
import in_vllm
import table
from checkpoints import run
from entries import LINEAR
from expert_stacks import stacks_of
from formats import COMPRESSED, SCHEMES, tolerance_of
from names import pattern_of
from specimens import Misread
from trial import LOADERS, mixed_skips, or_none, stacked_in, stacked_skips

FORMS = {"fp8-block": ["split", "stacked"], "mxfp4": ["split", "blocks"]}
SITUATIONS = ("dense", "experts", "kept_experts", "stacked", "partly_stacked", "variant")
MOST_KEPT = 3  # kinds of layer, for the sake of one scheme
SEVERITY = ["untested", "reads", "fails"]
# The schemes of compressed-tensors have one list of kept layers, so one of them tries it.
TRIES_THE_LIST = "fp8-row"


def loaders_of(scheme, form):
    if scheme == "fp8-block":
        return LOADERS
    usual = ("transformers", "transformers_dequantize", "vllm")
    return usual[1:] if form == "blocks" else usual


class SchemeTrial:
    def __init__(self, entry, trial):
        self.entry, self.trial = entry, trial
        self.original = functools.cache(
            lambda model_class, specimen: or_none(
                in_transformers.load_in_bf16, model_class, trial.source(specimen), run=True
            )
        )
        self.outcome = functools.cache(self.attempt)
        self.kept = {scheme: entry.schemes.get(scheme, {}).get("kept", []) for scheme in SCHEMES}
        self.list_failures = functools.cache(self.try_the_list)

    def roles_in(self, specimen, text=""):
        names = (self.entry.bare(name) for name in specimen.matrices if text in name)
        return {self.entry.matrices[pattern_of(name)].role for name in names}

    @functools.cached_property
    def cases(self):
        """For each situation that the family can be in, the tests: each a choice of checkpoints
        with the flags that bring it on."""
        specimens = self.trial.specimens
        first = next((s for s in specimens if LINEAR in self.roles_in(s)), specimens[0])
        ordered = sorted(specimens, key=lambda s: s.model_class is not first.model_class)
        marked = [s for s in ordered if "refused" in self.roles_in(s)]
        one_by_one = [s for s in ordered if s not in marked and self.roles_in(s, ".experts.0.")]
        others = [s for s in ordered if s not in marked + one_by_one]
        converted = [s for s in one_by_one if LINEAR in self.roles_in(s, ".experts.0.")]
        stacked = [s for s in ordered if stacked_in(self.entry, s)]
        layers = [s for s in stacked if not one_by_one and len(stacked_in(self.entry, s)) > 3]
        skips = functools.partial(stacked_skips, self.entry)
        cases = {
            "dense": [[(s, skips(s)) for s in others if LINEAR in self.roles_in(s)]],
            "experts": [[(s, []) for s in converted]],
            "kept_experts": [[(s, ["--skip", "experts"]) for s in one_by_one]],
            "stacked": [[(s, []) for s in stacked]],
            "partly_stacked": [[(s, skips(s)[:2]) for s in layers]],
            "variant": [[(s, skips(s))] for s in marked],
        }
        # Other classes are only there for vLLM, which may not serve the main one.
        cases = {
            name: [test for test in tests if test and test[0][0].model_class is first.model_class]
            for name, tests in cases.items()
        }
        return {name: tests for name, tests in cases.items() if tests}

    def is_served(self, specimen):
        return in_vllm.may_serve(specimen.model_class) and self.trial.original_in_vllm(specimen)

    def pick(self, choices, loader):
        """vLLM may know only one of a family's classes or namings."""
        served = (choice for choice in choices if loader == "vllm" and self.is_served(choice[0]))
        return next(served, choices[0])

    def convert(self, specimen, scheme, form, flags):
        """With every verdict in its favour, the program refuses nothing."""
        entry = copy.copy(self.entry)
        form = form if stacked_in(entry, specimen) else ""
        verdicts = dict.fromkeys(SITUATIONS, dict.fromkeys(loaders_of(scheme, form), "reads"))
        entry.schemes = {scheme: {"form": form, "kept": self.kept[scheme], "verdicts": verdicts}}
        family = json.dumps(table.to_json(entry))
        return self.trial.quantized(specimen, family, "--scheme", scheme, *flags)

    def check(self, loader, scheme, specimen, folder, model_class):
        """Gives whether it could be tried."""
        if loader == "vllm":
            if not (original := self.is_served(specimen)):
                return False
            if scheme == "fp8-block":
                wrong = in_vllm.check(original, folder)
            else:
                wrong = in_vllm.check_values(original, folder, tolerance_of(scheme))
            if wrong:
                raise Misread(f"{len(wrong)} weights, such as {wrong[0]}")
            return True

        runs, model_class = model_class is None, model_class or specimen.model_class
        if scheme == "fp8-block":
            return self.trial.check_folders([folder], specimen, model_class, "gpu" in loader)
        original = self.original(model_class, specimen)
        if not original or not original.is_whole:
            return False
        dequantize = loader == "transformers_dequantize"
        runs &= not dequantize and not isinstance(original.output, Exception)
        loaded = in_transformers.load_in_bf16(model_class, folder, dequantize=dequantize, run=runs)
        in_transformers.check_weights(original, loaded, tolerance_of(scheme))
        if isinstance(loaded.output, Exception):
            raise loaded.output
        if dequantize:
            run("dequantize", folder, back := self.trial.new_folder())
            exact = in_transformers.load_in_bf16(model_class, back)
            for side in (exact, loaded):  # A model may hold some layers in f32.
                side.parameters = {k: v.bfloat16() for k, v in side.parameters.items()}
            in_transformers.check_weights(exact, loaded, tolerance=0)
        return True

    def attempt(self, *arguments):
        """Whether it could be tried, or the text of the failure."""
        try:
            return self.check(*arguments)
        except Exception as error:
            return re.sub(r"\s+", " ", repr(error))

    def verdict(self, what, loader, scheme, specimen, folder, model_class=None):
        outcome = self.outcome(loader, scheme, specimen, folder, model_class)
        if isinstance(outcome, str):
            self.trial.notes.append(f"{what}, {loader}: {outcome:.160}")
            return "fails"
        return "reads" if outcome else "untested"

    def try_the_list(self):
        """The loaders that trip over a layer of some kind being kept, or over another class."""
        failing = set()
        [usual] = self.cases.get("experts") or self.cases.get("dense") or [[]]
        for loader in ("transformers", "vllm") if usual else []:
            specimen, skips = self.pick(usual, loader)
            verdict = functools.partial(self.verdict, "list", loader, TRIES_THE_LIST, specimen)
            main = specimen.model_class
            others = [c for c in specimen.readers if c is not main and loader != "vllm"]
            for flags in (skips, []):  # A loader may need stacked experts kept, or converted.
                whole, converted = self.convert(specimen, TRIES_THE_LIST, "split", flags)
                if not whole or verdict(whole) != "reads":
                    continue
                kept = mixed_skips(self.entry, {k for k in converted if ".experts." not in k})
                mixed = self.convert(specimen, TRIES_THE_LIST, "split", [*flags, *kept])[0] or whole
                if any(verdict(mixed, model_class) == "fails" for model_class in [main, *others]):
                    failing.add(loader)
                break
        return failing

    def keep_what_errors_name(self, scheme):
        """A loader may read a layer in block FP8 and in nothing else. That costs a few layers."""
        [usual] = self.cases.get("experts") or self.cases.get("dense") or [[]]
        dense = [pattern for pattern in self.entry.linear() if ".experts." not in pattern]
        for loader in ("vllm", "transformers_dequantize") if usual else []:
            specimen, flags = self.pick(usual, loader)
            before = self.kept[scheme]
            for _ in range(MOST_KEPT + 1):
                folder, _ = self.convert(specimen, scheme, "split", flags)
                outcome = folder and self.outcome(loader, scheme, specimen, folder, None)
                named = [p for p in dense if f".{p.rpartition('*.')[2]}." in str(outcome)]
                if not named or {*named} <= {*self.kept[scheme]}:
                    break
                self.kept[scheme] = sorted({*self.kept[scheme], *named})
            if outcome is not True:
                self.kept[scheme] = before

    def verdicts(self, scheme, form, situation, loaders=None):
        """Empty if the situation cannot be brought on."""
        found = {}
        tests = itertools.product(self.cases[situation], loaders or loaders_of(scheme, form))
        for choices, loader in tests:
            specimen, flags = self.pick(choices, loader)
            folder, converted = self.convert(specimen, scheme, form or "split", flags)
            if situation.endswith("stacked"):
                converted = converted & {*stacked_in(self.entry, specimen)}
            elif situation == "experts":
                converted = {name for name in converted if ".experts." in name}
            if not converted:
                continue
            what = f"{scheme}, {situation}" + (f"_as_{form}" if form not in ("", "split") else "")
            verdict = self.verdict(what, loader, scheme, specimen, folder)
            if scheme in COMPRESSED and form != "blocks" and loader in self.list_failures():
                verdict = "fails"
            found[loader] = max(found.get(loader, verdict), verdict, key=SEVERITY.index)
        return found

    def best_form(self, scheme):
        """That which the most loaders read. Empty if none reads any."""
        best, most = ("", None), 0
        for form in FORMS.get(scheme, ["split"]) if "stacked" in self.cases else []:
            verdicts = self.verdicts(scheme, form, "stacked")
            if (count := [*verdicts.values()].count("reads")) > most:
                best, most = (form, verdicts), count
            if most and (scheme in COMPRESSED or "fails" not in verdicts.values()):
                break
        return best

    def earn(self, scheme):
        if scheme in COMPRESSED:
            self.keep_what_errors_name(scheme)
        form, stacked = self.best_form(scheme)
        verdicts = {"stacked": stacked}
        for situation in self.cases:
            is_of_stacked = situation.endswith("stacked")
            if situation != "stacked" and (form if is_of_stacked else scheme in COMPRESSED):
                verdicts[situation] = self.verdicts(scheme, form, situation)
        verdicts = {name: verdicts[name] for name in SITUATIONS if verdicts.get(name)}
        trials = {"form": form, "kept": self.kept[scheme], "verdicts": verdicts}
        return {key: value for key, value in trials.items() if value}


def earn_schemes(entry, trial):
    """Block FP8 has verdicts here only for stacked experts; the entry's own cover the rest."""
    entry.experts, entry.schemes = stacks_of(entry, trial.specimens), {}
    schemes = SchemeTrial(entry, trial)
    earned = {scheme: schemes.earn(scheme) for scheme in SCHEMES}
    entry.schemes = {scheme: trials for scheme, trials in earned.items() if trials}


def verify_schemes(entry, trial):
    schemes = SchemeTrial(entry, trial)
    for scheme, trials in entry.schemes.items():
        for situation, verdicts in trials["verdicts"].items():
            if reading := {k: v for k, v in verdicts.items() if v == "reads"}:
                found = schemes.verdicts(scheme, trials.get("form", ""), situation, reading)
                assert found == reading, f"{scheme}, {situation}: {found}"
