"""Converts a family's tiny checkpoints with the real program, and has a loader read them."""

import functools
import json
import tempfile
from pathlib import Path

import in_transformers
import in_vllm
import table
from checkpoints import named, run
from names import layer_of, pattern_of
from specimens import Misread, specimens_of

LOADERS = ("transformers_cpu", "transformers_gpu", "vllm")
NOT_CONVERTIBLE = 4


def or_none(function, *arguments, **options):
    """A loader that cannot read the original says nothing about the conversion."""
    try:
        return function(*arguments, **options)
    except Exception:
        return None


def mixed_skips(entry, converted):
    """`--skip` flags for one layer of each kind, so that every name in the skip lists is tried."""
    flags = []
    for number, group in enumerate(entry.joined_groups()):
        # The report names vLLM if a layer is kept that it has no name for.
        if any("#" in entry.matrices[pattern].vllm for pattern in group):
            continue
        if layers := sorted(name for name in converted if pattern_of(entry.bare(name)) in group):
            flags += ["--skip", layer_of(layers[-(number % 2)])]
    return flags


def stacked_in(entry, specimen):
    """The names of the tensors that hold all experts of a layer."""
    endings = tuple(f".{member['name']}" for stack in entry.experts for member in stack["stored"])
    return [k for k, v in specimen.tensors.items() if k.endswith(endings) and v.ndim == 3]


def stacked_skips(entry, specimen):
    return [flag for name in stacked_in(entry, specimen) for flag in ("--skip", name)]


class Trial:
    def __init__(self, model_type, folder: Path, notes, *, built_in):
        """With `built_in`, the program goes by its own table and not by the entry under test."""
        self.folder = folder
        self.notes = notes
        self.built_in = built_in
        self.specimens = specimens_of(model_type)
        self.source = functools.cache(lambda specimen: specimen.save(self.new_folder()))
        self.quantized = functools.cache(self.quantize)
        self.in_transformers = functools.cache(in_transformers.load)
        self.original_in_vllm = functools.cache(self.read_by_vllm)
        self.outcomes = {}
        self.refusal = None

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def quantize(self, specimen, family, *flags):
        """The output and its converted tensors, of which there may be none."""
        folder = self.new_folder()
        if not self.built_in:
            (folder / "table.json").write_text(f'{{"families": [{family}]}}')
            flags += ("--family-table", folder / "table.json")
        result = run("quantize", self.source(specimen), folder / "out", "--json", *flags, code=None)
        if result.returncode == NOT_CONVERTIBLE:
            self.refusal = result.stderr.partition(": ")[2].partition(": ")[2]
            return None, set()
        assert result.returncode == 0, result.stderr
        return folder / "out", named(json.loads(result.stdout), "converted")

    def conversions(self, entry, specimen):
        """In block FP8: the whole one, then one with layers of every kind kept."""
        family = json.dumps(table.to_json(entry))
        flags = ("--scheme", "fp8-block", *stacked_skips(entry, specimen))
        default, converted = self.quantized(specimen, family, *flags)
        if default is None:
            return []
        mixed, _ = self.quantized(specimen, family, *flags, *mixed_skips(entry, converted))
        return [default, mixed] if mixed else [default]

    def worth_trying(self, entry, loader):
        """For transformers, not another class's checkpoint that only adds a head that is kept."""
        if loader == "vllm":
            yield from self.served()
            return
        seen = set()
        for specimen in self.specimens:
            linear = entry.patterns_in(specimen) & {*entry.linear()}
            if specimen.is_usual or not linear <= seen:
                yield specimen
            seen |= linear

    def outcome(self, entry, loader, specimens=None):
        """The loader's first failure, or else whether anything could be tried."""
        family, tried = json.dumps(table.to_json(entry)), False
        for specimen in specimens or self.worth_trying(entry, loader):
            key = family, loader, specimen
            if key not in self.outcomes:
                try:
                    self.outcomes[key] = self.check(entry, loader, specimen)
                except Exception as error:
                    self.outcomes[key] = error.with_traceback(None)
            if isinstance(self.outcomes[key], Exception):
                return self.outcomes[key]
            tried |= self.outcomes[key]
        return tried

    def failure(self, entry, loader, specimens=None):
        outcome = self.outcome(entry, loader, specimens)
        return outcome if isinstance(outcome, Exception) else None

    def check(self, entry, loader, specimen):
        if loader == "vllm":
            return self.check_vllm(entry, specimen)
        on_gpu = loader == "transformers_gpu"
        folders = self.conversions(entry, specimen)
        tried = [self.check_folders(folders, specimen, c, on_gpu) for c in specimen.readers]
        return any(tried)

    def read_by_vllm(self, specimen):
        try:
            return in_vllm.parameters(self.source(specimen))
        except Exception as error:
            if in_vllm.implements(specimen.model_class) and specimen is self.specimens[0]:
                name = specimen.model_class.__name__
                self.notes.append(f"vllm does not load the original {name}: {error!r:.200}")
            return None

    def served(self):
        return [
            specimen
            for specimen in self.specimens
            if in_vllm.may_serve(specimen.model_class) and self.original_in_vllm(specimen)
        ]

    def check_vllm(self, entry, specimen):
        folders = self.conversions(entry, specimen)
        for folder in folders:
            if wrong := in_vllm.check(self.original_in_vllm(specimen), folder):
                raise Misread(f"{len(wrong)} weights, such as {wrong[0]}")
        return bool(folders)

    def check_folders(self, folders, specimen, model_class, on_gpu):
        """In transformers, as block FP8."""
        original = folders and or_none(self.in_transformers, model_class, self.source(specimen))
        if not original or not original.is_whole:
            return False
        runs = model_class is specimen.model_class
        if not on_gpu:
            loaded = self.in_transformers(model_class, folders[0], run=runs)
            in_transformers.check_weights(original, loaded)
            return True
        for folder in folders:
            loaded = in_transformers.load(model_class, folder, as_on_gpu=True, run=runs)
            in_transformers.check_weights(original, loaded)
            if runs and (plain := or_none(self.in_transformers, model_class, folder, run=True)):
                in_transformers.check_output(plain, loaded)
            runs = False
        return True
