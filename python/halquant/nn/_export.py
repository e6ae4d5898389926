"""Writes a trained model as a checkpoint whose loaders compute what training computed."""

import contextlib
import json
import os
import tempfile
import warnings
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import save_torch_state_dict
from torch import Tensor
from torch.nn import Module

from halquant.nn import _learned_export
from halquant.nn._converter_quantizer import ConverterQuantizer
from halquant.nn._converter_schemes import ConverterScheme, served_dtype
from halquant.nn._layers import QATModule
from halquant.nn._plan import Plan, convert
from halquant.nn._rounder import Rounder
from halquant.nn._sharded import is_distributed, whole
from halquant.nn._stored import StoredModel, is_a, own_tensors
from halquant.nn._swap import check_loaded, swapped_layers

# A tensor by its module and its attribute, since a layer may have several names.
Place = tuple[Module, str]


def _as_they_compute(module: Module) -> Iterator[Module]:
    """Each module while FSDP has it gathered, and cast as for a forward pass."""
    sharded: Any = module if is_a(module, "FSDPModule") else None
    if sharded is not None:
        sharded.unshard()
    try:
        yield module
        for child in module._modules.values():
            if child is not None and not isinstance(child, Rounder):
                yield from _as_they_compute(child)
    finally:
        if sharded is not None:
            sharded.reshard()


def _gather(model: Module, converted: set[Place], keeps: bool) -> dict[Place, list[Tensor]]:
    """On the CPU: each tensor, and for a weight with learned scales its codes and those scales.

    A swapped weight that is not to be converted is rounded.
    """
    gathered = {}
    for module in _as_they_compute(model):
        for name, tensor in own_tensors(module).items():
            parts = [tensor]
            if isinstance(module, QATModule) and name in module._rounded:
                quantizer: Any = module._quantizer(name)
                if (module, name) not in converted:
                    parts = [quantizer.forward(tensor)]
                elif isinstance(quantizer, ConverterQuantizer):
                    parts = [tensor.to(served_dtype(tensor.dtype))]
                else:
                    parts = _learned_export.codes_and_scales(quantizer, whole(tensor))
            parts = [whole(part).detach() for part in parts]
            if keeps:  # FSDP frees the memory of what it gathered.
                gathered[module, name] = [part.to("cpu", copy=True) for part in parts]
    return gathered


def _only_scheme(layers: dict[str, QATModule]) -> Any:
    (first, scheme), *others = ((path, layer.scheme) for path, layer in layers.items())
    for path, other in others:
        if other != scheme:
            raise ValueError(
                f"{first} has {scheme} and {path} has {other}; transformers reads one scheme"
            )
    return scheme


def _check_joins(stored: StoredModel, plan: Plan) -> None:
    for names in plan.joins:
        layers: list[Any] = [stored.owners[name][0] for name in sorted(names)]
        if any({layer, *layer.quantizer.joined} != {*layers} for layer in layers):
            raise ValueError(
                f"a loader joins {', '.join(sorted(names))}, but they were trained with global "
                "scales of their own; swap them in one call of swap_linears"
            )


def _check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    for pattern in ("config.json", "model*.safetensors*", "adapter_*"):
        if taken := next(folder.glob(pattern), None):
            raise FileExistsError(f"{taken} exists; export to a folder that holds no model")


def _save_adapters(model: Module, gathered: dict[Place, list[Tensor]], folder: Path) -> None:
    """transformers loads an adapter that lies beside the model."""
    adapted: Any = next((m for m in model.modules() if is_a(m, "PeftModel")), None)
    if adapted is None:
        return
    state = {
        f"{path}.{name}": gathered[module, name][0]
        for path, module in adapted.named_modules()
        for name in own_tensors(module)
        if (module, name) in gathered
    }
    adapted.save_pretrained(folder, state_dict=state, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)
    # Without an index, vLLM would take the adapter's file for a shard.
    if (only := folder / "model.safetensors").exists():
        with import_module("safetensors").safe_open(only, "pt") as file:
            index = {"metadata": {}, "weight_map": dict.fromkeys(file.keys(), only.name)}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))


def _write(
    stored: StoredModel, plan: Plan, scheme: Any, gathered: dict[Place, list[Tensor]], scratch: Path
) -> Path:
    ties = {
        target: torch.equal(*(gathered[stored.owners[name]][0] for name in (target, source)))
        for target, source in stored.ties.items()
    }
    # One option governs all ties, and a head that was rounded is no longer its embedding.
    changes: dict[str, Any] = {} if all(ties.values()) else {"tie_word_embeddings": False}
    parts = {k: gathered[v] for k, v in stored.owners.items() if changes or k not in ties}
    converted = plan.weights
    unconverted = [part[0] for k, part in parts.items() if k not in converted and part[0].dim() > 1]
    changes["dtype"] = next((t.dtype for t in unconverted if t.is_floating_point()), torch.bfloat16)
    if isinstance(scheme, ConverterScheme):
        tensors = stored.as_stored({name: part[0] for name, part in parts.items()})
    else:
        tensors = _learned_export.packed(stored, parts, scheme)
        changes["quantization_config"] = _learned_export.config_for(scheme, plan.report)

    source = scratch / "source"
    source.mkdir()
    # Views of one stack would be taken for ties.
    save_torch_state_dict({name: tensors.pop(name).clone() for name in list(tensors)}, source)
    stored.save_config(source, **changes)
    if stored.base.can_generate():
        stored.base.generation_config.save_pretrained(source)
    if not isinstance(scheme, ConverterScheme):
        return source
    convert(source, scratch / "converted", *plan.flags)
    return scratch / "converted"


@contextlib.contextmanager
def _on_one_process(is_sharded: bool) -> Iterator[None]:
    """The first process writes. The others wait for it, and fail if it does."""
    failures: list[Exception | None] = [None]
    try:
        yield
    except Exception as error:
        failures = [error]
    if is_sharded:
        import_module("torch.distributed").broadcast_object_list(failures, src=0)
    if failures[0] is not None:
        raise failures[0]


@torch.no_grad()
def export(model: Module, folder: str | os.PathLike[str], *, family: str | None = None) -> None:
    """Writes `model` for transformers and vLLM, with exactly the rounded weights that it has.

    The model is not changed. If it is sharded, every process must call this, and the first writes.
    A warning names any loader that cannot read the result.

    Args:
        model: A transformers model with swapped layers, perhaps inside peft, DDP or FSDP2.
        folder: It may hold other files, such as the tokenizer's, but no model.
        family: As the converter's `--family`, for a model that it does not know.
    """
    layers, stored, folder = swapped_layers(model), StoredModel(model), Path(folder)
    if not stored.is_pretrained:
        raise TypeError(f"model is a {type(model).__name__}; loaders need a transformers model")
    for path, layer in layers.items():
        check_loaded(path, layer)
    scheme = _only_scheme(layers)
    swapped = {
        name
        for name, (module, attribute) in stored.owners.items()
        if isinstance(module, QATModule) and attribute in module._rounded
    }
    is_named = isinstance(scheme, ConverterScheme)
    plan = Plan(stored, scheme if is_named else _learned_export.stand_in(scheme), family, swapped)
    _check_joins(stored, plan)
    if not is_named:
        _learned_export.check_not_stacked(plan.report)

    is_sharded = any(map(is_distributed, model.parameters()))
    writes = not is_sharded or import_module("torch.distributed").get_rank() == 0
    with _on_one_process(is_sharded):
        if writes:
            _check_free(folder)
    gathered = _gather(model, {stored.owners[name] for name in plan.weights}, writes)
    with _on_one_process(is_sharded), contextlib.ExitStack() as stack:
        if writes:
            folder.mkdir(parents=True, exist_ok=True)
            scratch = stack.enter_context(
                tempfile.TemporaryDirectory(".partial", "halquant-", folder)
            )
            finished = _write(stored, plan, scheme, gathered, Path(scratch))
            _save_adapters(model, gathered, finished)
            # A folder with a config is a whole model.
            for file in sorted(finished.iterdir(), key=lambda file: file.name == "config.json"):
                file.replace(folder / file.name)

    verdicts = plan.report["family"]["loaders"]
    if failing := [loader for loader, verdict in verdicts.items() if verdict == "fails"]:
        warnings.warn(f"{folder} cannot be read by: {', '.join(failing)}", stacklevel=3)
