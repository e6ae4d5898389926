"""Tiny checkpoints, as transformers saves them, and how far a loaded weight is from theirs."""

import contextlib
import copy
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from checkpoints import FP8, restored
from names import is_matrix, pattern_of
from recipes import TRANSPOSED
from safetensors.torch import save_file
from tiny_configs import auto_classes, main_class, skeleton, tiny_configs
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import revert_weight_conversion

TOLERANCE = 0.05
NOISE = torch.randn(1 << 20, generator=torch.Generator().manual_seed(0))


class Misread(Exception):
    """The loader raised nothing, and is wrong."""


def made_up(name, like):
    """The blocks of a matrix differ in magnitude, so that a scale in the wrong place shows."""
    if not like.is_floating_point():
        return torch.zeros(like.shape, dtype=like.dtype)
    seed = zlib.crc32(name.encode())
    start, count = seed % 4096, like.numel()
    values = NOISE.repeat((start + count) // len(NOISE) + 1) if count > 1 << 19 else NOISE
    values = values[start : start + count].reshape(like.shape)
    if not is_matrix(like):
        return (values.abs() * 0.1 + (0.0 if name.endswith("bias") else 0.5)).bfloat16()
    grid = [-(-side // 128) for side in like.shape[-2:]]
    sizes = 0.004 * 10 ** torch.rand(grid, generator=torch.Generator().manual_seed(seed))
    return restored(values, sizes).bfloat16()


def as_saved(model, state):
    tensors = revert_weight_conversion(model, state)
    transposed = TRANSPOSED.get(model.config.model_type, "$^")
    return {k: v.mT if re.search(transposed, k) else v for k, v in tensors.items()}


def as_published(model, state):
    """Checkpoints from before a renaming of modules that saving does not undo."""
    model = copy.copy(model)
    model._weight_conversions = get_model_conversion_mapping(model, add_legacy=False)
    return revert_weight_conversion(model, state)


def as_in_memory(_model, state):
    """Trainers that save a state dict themselves write these names."""
    return state


@dataclass(eq=False)
class Specimen:
    """A checkpoint of `model`, whose tensors have no values until it is saved."""

    model: transformers.PreTrainedModel
    tensors: dict[str, torch.Tensor]
    readers: dict[type, transformers.PreTrainedModel]  # the classes that are to load it
    is_usual: bool  # as the main class or the base model is saved
    is_plain: bool  # as any class of the first configuration is saved

    @property
    def model_class(self):
        return type(self.model)

    @property
    def matrices(self):
        return [name for name, tensor in self.tensors.items() if is_matrix(tensor)]

    def save(self, folder: Path):
        config = copy.deepcopy(self.model.config)
        config.architectures = [self.model_class.__name__]
        config.dtype = torch.bfloat16
        config.save_pretrained(folder)
        values = {name: made_up(name, like).contiguous() for name, like in self.tensors.items()}
        save_file(values, folder / "model.safetensors", {"format": "pt"})
        return folder


def specimens_of(model_type):
    """Checkpoints of every class, configuration and naming. The usual one is the first."""
    found, seen = [], set()
    main = main_class(model_type)
    for number, config in enumerate(tiny_configs(model_type)):
        models = {main: skeleton(main, config)}
        for model_class in auto_classes(model_type).keys() - {main}:
            with contextlib.suppress(Exception):  # Some classes want settings of their own.
                models[model_class] = skeleton(model_class, config)
        models = dict(sorted(models.items(), key=lambda m: (m[0] is not main, m[0].__name__)))
        for model_class, model in models.items():
            tied = model.all_tied_weights_keys
            state = {k: v for k, v in model.state_dict().items() if k not in tied}
            is_base = auto_classes(model_type)[model_class] is transformers.AutoModel
            readers = models if model_class is main else {model_class: model}
            if is_base:
                readers = readers | {main: models[main]}
            for naming in (as_saved, as_published, as_in_memory):
                with contextlib.suppress(Exception):  # Not every renaming can be undone.
                    tensors = naming(model, dict(state))
                    if (key := (model_class, frozenset(map(pattern_of, tensors)))) not in seen:
                        is_usual = naming is as_saved and (model_class is main or is_base)
                        is_plain = naming is as_saved and number == 0
                        found.append(Specimen(model, tensors, readers, is_usual, is_plain))
                        seen.add(key)
    return found


def misread(reference, loaded, tolerance=TOLERANCE):
    """The names of the weights that are too far off. Both are dictionaries of parameters."""
    wrong = []
    for name, expected in reference.items():
        value = loaded.get(name)
        if value is None or value.shape != expected.shape:
            wrong.append(name)
            continue
        if value.dtype == FP8:
            scales = loaded.get(f"{name}_scale_inv")
            grid = [-(-side // 128) for side in value.shape[-2:]]
            if scales is None or list(scales.shape[-2:]) != grid:
                wrong.append(name)
                continue
            value = restored(value, scales)
        elif value.dtype == expected.dtype and torch.equal(value, expected):
            continue
        expected = expected.float()
        if not (value.float() - expected).norm() <= tolerance * expected.norm():
            wrong.append(name)
    return wrong
