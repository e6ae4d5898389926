"""Brings back the quantizers that `save_pretrained` wrote and `from_pretrained` passed over."""

import copy
import json
import math
import os
import re
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from halquant.nn._layers import QATModule, quantizer_name
from halquant.nn._layouts import layouts_of
from halquant.nn._rounder import Rounder
from halquant.nn._schemes import ENCODED_BYTES, decode
from halquant.nn._sharded import placed_like
from halquant.nn._swap import check_not_wrapped, install, make_quantizers, share_global_scales

_OUR_KEY = re.compile(r"(.+)\.(\w+_)?quantizer\.((?:fitted|relative)_(?:scale|offset)|settings)")


def _read(folder: Path) -> dict[str, Tensor]:
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.is_file():  # As in from_pretrained, it wins over the index of an earlier save.
        files = [single]
    elif index.is_file():
        files = [folder / name for name in {*json.loads(index.read_text())["weight_map"].values()}]
    else:
        raise FileNotFoundError(f"{folder} has neither {single.name} nor {index.name}")
    tensors: dict[str, Tensor] = {}
    for file in files:
        with import_module("safetensors").safe_open(file, "pt") as opened:
            keys = filter(_OUR_KEY.fullmatch, opened.keys())
            tensors |= {key: opened.get_tensor(key) for key in keys}
    return tensors


def _under_the_models_names(model: Any, saved: dict[str, Tensor]) -> dict[str, Tensor]:
    """transformers saves many models under other names, and joins some of their layers."""
    transforms = getattr(model, "_weight_conversions", None) or []
    joins = [transform for transform in transforms if hasattr(transform, "operations")]
    renamings = [transform for transform in transforms if transform not in joins]
    renamed, joined = {}, {}
    for saved_key, tensor in sorted(saved.items()):
        key = saved_key
        for renaming in renamings:
            key, _ = renaming.rename_source_key(key)
        for join in joins:
            target, pattern = join.rename_source_key(key)
            if pattern is not None:
                if target not in joined:
                    joined[target] = copy.deepcopy(join)
                joined[target].add_tensor(target, saved_key, pattern, tensor)
                break
        else:
            renamed[key] = tensor

    def part_to_be(key: str) -> Tensor:
        """A split into unequal parts asks the model for their sizes."""
        path, quantizer, leaf = key.rsplit(".", 2)
        if leaf == "settings":
            return torch.empty(ENCODED_BYTES)
        layout = layouts_of(model.get_submodule(_find(model, path)))["weight"]
        scheme: Any = decode(renamed[f"{path}.{quantizer}.settings"])
        return torch.empty(math.prod(scheme.grid(layout.out_features, layout.in_features)))

    sizes = SimpleNamespace(get_parameter=part_to_be, config=getattr(model, "config", None))
    for target in sorted(joined, key=lambda key: not key.endswith("settings")):
        parts = joined[target].collected_tensors.values()
        size = len(joined[target].target_patterns) * ENCODED_BYTES
        if target.endswith("settings") and sum(len(part) for [part] in parts) != size:
            raise ValueError(
                f"{target.rsplit('.', 2)[0]} was saved joined with layers of which only some were "
                "swapped; save such a model with save_original_format=False"
            )
        for key, part in joined[target].convert(target, model=sizes, config=sizes.config).items():
            renamed[key] = part[0] if isinstance(part, list) else part
    return renamed


def _find(model: torch.nn.Module, path: str) -> str:
    """A checkpoint of a base model also loads into one with a head, and the other way round."""
    prefix = f"{getattr(model, 'base_model_prefix', '')}."
    path = path.removesuffix(".weight")  # A renaming may take all of a layer's keys for that one.
    for candidate in (path, path.removeprefix(prefix), prefix + path):
        try:
            model.get_submodule(candidate)
        except AttributeError:
            continue
        return candidate
    raise ValueError(f"the checkpoint has a quantizer for {path}, and the model has no such layer")


def _restore(layer: torch.nn.Module, states: dict[str, dict[str, Tensor]]) -> dict[str, Rounder]:
    if isinstance(layer, QATModule):
        raise ValueError("the layer is swapped already; pass the model as from_pretrained gave it")
    settings = next(iter(states.values())).get("settings")
    if settings is None:
        raise ValueError("the checkpoint lacks the quantizer's settings")
    quantizers = make_quantizers(layer, decode(settings))
    for name, quantizer in quantizers.items():
        state = states.get(quantizer_name(name), {})
        quantizer.load_state_dict(
            {key: placed_like(getattr(quantizer, key), value) for key, value in state.items()}
        )
    return quantizers


def load_quantizers(model: torch.nn.Module, folder: str | os.PathLike[str]) -> list[str]:
    """Swaps the layers that were swapped when `folder` was saved, and loads what they had learned.

    After an error the model is unchanged.

    Args:
        model: What `from_pretrained(folder)` returned.
        folder: Where `save_pretrained` saved a model with swapped layers.

    Returns:
        The names of the layers that were swapped.
    """
    check_not_wrapped(model)
    states: dict[str, dict[str, dict[str, Tensor]]] = {}
    for key, tensor in _under_the_models_names(model, _read(Path(folder))).items():
        path, quantizer, leaf = key.rsplit(".", 2)
        states.setdefault(_find(model, path), {}).setdefault(quantizer, {})[leaf] = tensor
    if not states:
        raise ValueError(
            f"{folder} holds no quantizers; if version 0.1 saved it, call swap_linears and then "
            "load_state_dict"
        )

    restored = {}
    for path, state in states.items():
        layer = model.get_submodule(path)
        try:
            restored[layer] = _restore(layer, state)
        except (RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from None
    share_global_scales(model, restored)
    for layer, quantizers in restored.items():
        install(layer, quantizers)
    return [path for path, module in model.named_modules() if module in restored]
