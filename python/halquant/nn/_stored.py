"""A model as its checkpoint has it: without wrappers or adapters, and under the stored names."""

import copy
import re
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from halquant.nn._rounder import Rounder

_WRAPPERS = re.compile(r"\b(base_layer|original_module|_orig_mod|_checkpoint_wrapped_module)\.")


def is_a(module: Module, class_name: str) -> bool:
    return any(kind.__name__ == class_name for kind in type(module).__mro__)


def without_adapters(model: Module) -> dict[str, Module]:
    """The modules by each of their names, less those that peft has put beside a layer."""
    found: dict[str, Module] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        parent, _, child = name.rpartition(".")
        is_adapter = parent in found and (
            (is_a(found[parent], "BaseTunerLayer") and child != "base_layer")
            or (is_a(found[parent], "PeftModel") and child == "prompt_encoder")
        )
        if not name or (parent in found and not is_adapter):
            found[name] = module
    return found


def own_tensors(module: Module) -> dict[str, Tensor]:
    """Those that its state dict has, not rounded."""
    tensors = module._parameters | module._buffers
    unsaved = module._non_persistent_buffers_set
    return {k: v for k, v in tensors.items() if v is not None and k not in unsaved}


class StoredModel:
    """Attributes:
    base: The transformers model inside, or else the whole.
    owners: By its name in that model, the module and the attribute of each tensor.
    """

    def __init__(self, model: Module) -> None:
        pretrained = (module for module in model.modules() if is_a(module, "PreTrainedModel"))
        self.base: Any = next(pretrained, model)
        self.is_pretrained = is_a(self.base, "PreTrainedModel")
        self.owners = {
            _WRAPPERS.sub("", f"{path}.{name}".lstrip(".")): (module, name)
            for path, module in without_adapters(self.base).items()
            if not isinstance(module, Rounder) and "modules_to_save" not in path.split(".")
            for name in own_tensors(module)
        }
        self.ties: dict[str, str] = {
            target: source
            for target, source in getattr(self.base, "all_tied_weights_keys", {}).items()
            if {target, source} <= self.owners.keys() and self.tensor(target) is self.tensor(source)
        }

    def tensor(self, name: str) -> Tensor:
        module, attribute = self.owners[name]
        return own_tensors(module)[attribute]

    def shapes(self) -> dict[str, Tensor]:
        tensors = {name: self.tensor(name) for name in self.owners if name not in self.ties}
        return self.as_stored(
            {k: torch.empty(v.shape, dtype=v.dtype, device="meta") for k, v in tensors.items()}
        )

    def as_stored(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """transformers saves many models under other names, and splits or joins their layers."""
        if not self.is_pretrained:
            return tensors
        loading = import_module("transformers.core_model_loading")
        return dict(loading.revert_weight_conversion(self.base, tensors))

    def loaded_into(self, stored_names: list[str]) -> dict[str, list[str]]:
        """The model's own names for each."""
        if not self.is_pretrained:
            return {name: [name] for name in stored_names}
        loading = import_module("transformers.core_model_loading")
        mapping = import_module("transformers.conversion_mapping")
        transforms = mapping.get_model_conversion_mapping(self.base)
        joins = [transform for transform in transforms if hasattr(transform, "operations")]
        renamings = [transform for transform in transforms if transform not in joins]

        def targets(name: str) -> list[str]:
            rest = self.base.base_model_prefix, self.owners
            target, source = loading.rename_source_key(name, renamings, joins, *rest)
            if target not in self.owners:
                target, source = loading.rename_source_key(name, [], [], *rest)
            parts = next((j.target_patterns for j in joins if source in j.source_patterns), [""])
            return [key for part in parts if (key := target.replace(parts[0], part)) in self.owners]

        return {name: targets(name) for name in stored_names}

    def save_config(self, folder: Path, **changes: Any) -> None:
        config = copy.deepcopy(self.base.config)
        config.architectures = [type(self.base).__name__.removeprefix("FSDP")]
        config.update(changes)
        config.save_pretrained(folder)
