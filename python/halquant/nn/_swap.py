"""Turns the layers of a model into quantization-aware ones, and back."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from types import MethodType
from typing import Any

import torch
from torch.nn import Module, Parameter

from halquant.nn._converter_quantizer import ConverterQuantizer
from halquant.nn._converter_schemes import ConverterScheme
from halquant.nn._layers import (
    QATModule,
    make_quantizer,
    plain_class,
    quantizer_name,
    swapped_class,
)
from halquant.nn._layouts import is_swappable, layouts_of
from halquant.nn._plan import Plan, RefusedError
from halquant.nn._rounder import Rounder
from halquant.nn._schemes import Scheme, as_scheme
from halquant.nn._stored import StoredModel, is_a, without_adapters

_OF_LINEAR = ("in_features", "out_features", "weight", "bias")


def make_quantizers(layer: Module, scheme: Scheme | ConverterScheme) -> dict[str, Rounder]:
    """Does all of a swap that can fail, and leaves the layer as it is."""
    if isinstance(layer, QATModule):
        raise ValueError("the layer is swapped already")
    layouts = layouts_of(layer)
    for name in map(quantizer_name, layouts):
        if hasattr(layer, name):
            raise ValueError(f"the layer already has an attribute {name}")
    if isinstance(scheme, ConverterScheme):
        scheme = scheme.fitted_to([layout.in_features for layout in layouts.values()])
    return {
        name: make_quantizer(scheme, layout, layer._parameters[name])
        for name, layout in layouts.items()
    }


def share_global_scales(model: Module, quantizers: dict[Module, dict[str, Rounder]]) -> None:
    """Among the layers that a loader will join. The experts of a stack are each on their own."""
    sharing = {
        layer: quantizer
        for layer, its_own in quantizers.items()
        if isinstance(quantizer := its_own.get("weight"), ConverterQuantizer)
        and quantizer.scheme.has_global_scale
    }
    if not sharing:
        return
    stored, joins = StoredModel(model), []
    # A model that the converter refuses can still be trained, with the usual joins.
    for family in (None, "generic"):
        with contextlib.suppress(RefusedError):
            joins = Plan(stored, next(iter(sharing.values())).scheme, family).joins
            break
    for names in joins:
        layers = [layer for name in sorted(names) if (layer := stored.owners[name][0]) in sharing]
        for layer in layers:
            sharing[layer].joined = tuple(other for other in layers if other is not layer)


def install(layer: Any, quantizers: dict[str, Rounder]) -> None:
    # The object stays, and with it its hooks, its ties and every reference to it.
    layer.__class__ = swapped_class(layer.__class__)
    layer._attach(quantizers)


def check_not_wrapped(model: Module) -> None:
    for module in model.modules():
        for wrapper in ("DistributedDataParallel", "FSDPModule", "FullyShardedDataParallel"):
            if is_a(module, wrapper):
                raise ValueError(
                    f"the model has a {wrapper}, which would not synchronize the new scales; "
                    "swap its layers first"
                )


def swap_layer(
    layer: Module, scheme: Scheme | ConverterScheme | str, *, group_size: int | None = None
) -> None:
    """Makes one layer round its weights, in place. It keeps its own `forward`.

    This also takes what `swap_linears` leaves alone: a subclass of `Linear`, and the input
    projections of a `MultiheadAttention`.
    """
    check_not_wrapped(layer)
    install(layer, make_quantizers(layer, as_scheme(scheme, group_size)))


def _is_included(include: Callable[[str, Any], bool], name: str, layer: Module) -> bool:
    """A rule about `in_features` or the like is applied to each matrix of any kind of layer."""
    try:
        return include(name, layer)
    except AttributeError as error:
        if error.obj is not layer or error.name not in _OF_LINEAR:
            raise
    with _naming(name):
        layouts = layouts_of(layer)
    for key, layout in layouts.items():
        weight = layer.get_parameter(key)
        linear = torch.nn.Linear(layout.in_features, layout.out_features, False, "meta")
        if not include(name, linear.to(weight.dtype).requires_grad_(weight.requires_grad)):
            return False
    return True


@contextlib.contextmanager
def _naming(layer_name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(f"{layer_name}: {error}") from None


def _converted_by(scheme: ConverterScheme, model: Module) -> set[Module]:
    stored = StoredModel(model)
    try:
        return {stored.owners[name][0] for name in Plan(stored, scheme).weights}
    except RefusedError as error:
        raise ValueError(f"{error}. To train it all the same, choose layers with include") from None


def swap_linears(
    model: Module,
    scheme: Scheme | ConverterScheme | str,
    *,
    group_size: int | None = None,
    include: Callable[[str, Any], bool] | None = None,
) -> list[str]:
    """Makes the linear layers inside `model` round their weights, in place.

    These are `torch.nn.Linear`, transformers' `Conv1D` and stacks of experts. Adapters are left
    alone, and so are subclasses of `Linear`, since they may compute something else. Call this
    before making the optimizer, and before wrapping the model for data-parallel training. After an
    error the model is unchanged.

    Args:
        model: The model, with its weights loaded or on the meta device.
        scheme: How to quantize: the name of one of the converter's schemes, such as "int4", or a
            scheme that learns its scales.
        group_size: For "int4". By default it is the largest that fits every swapped layer.
        include: Is given each layer's qualified name and the layer, and says whether to swap it.
            If it asks for what only a `Linear` has, it gets an empty one for each matrix instead.
            Without it, a named scheme takes the layers that the converter would, and others all.

    Returns:
        The names of the layers that were swapped. It is an error if there are none.
    """
    if isinstance(model, torch.nn.Linear):
        raise TypeError("model is itself a Linear; use swap_layer or QATLinear.from_linear")
    scheme = as_scheme(scheme, group_size)
    check_not_wrapped(model)
    modules = without_adapters(model)
    plain = {name: one for name, one in modules.items() if not isinstance(one, QATModule)}
    offered = {name: module for name, module in plain.items() if is_swappable(module)}
    if include is None and offered and isinstance(scheme, ConverterScheme):
        converted = _converted_by(scheme, model)
        offered = {name: layer for name, layer in plain.items() if layer in converted}
    chosen = {
        name: layer
        for name, layer in offered.items()
        if include is None or _is_included(include, name, layer)
    }
    if not chosen:
        cause = "the model has no Linear, Conv1D or stack of experts"
        if offered:
            cause = f"include chose none of {len(offered)} layers, such as {next(iter(offered))!r}"
        elif len(plain) < len(modules):
            cause = "the model's layers are swapped already"
        raise ValueError(f"there is nothing to swap: {cause}")

    if isinstance(scheme, ConverterScheme):
        widths = []
        for name, layer in chosen.items():
            with _naming(name):
                widths += [layout.in_features for layout in layouts_of(layer).values()]
        scheme = scheme.fitted_to(widths)
    quantizers: dict[Module, dict[str, Rounder]] = {}
    for name, layer in chosen.items():
        if layer not in quantizers:  # A layer may have several names.
            with _naming(name):
                quantizers[layer] = make_quantizers(layer, scheme)
    share_global_scales(model, quantizers)
    _warn_if_most_is_unknown(modules.values())
    for layer, its_quantizers in quantizers.items():
        install(layer, its_quantizers)
    return list(chosen)


def _warn_if_most_is_unknown(modules: Iterable[Module]) -> None:
    known, unknown = 0, Counter[str]()
    for module in set(modules):
        own = module.parameters(recurse=False)
        size = sum(p.numel() for p in own if not torch.nn.parameter.is_lazy(p) and p.dim() > 1)
        if isinstance(module, QATModule) or is_swappable(module):
            known += size
        elif not isinstance(module, Rounder | torch.nn.Embedding | torch.nn.modules.conv._ConvNd):
            unknown[type(module).__name__] += size
    if unknown.total() > known:
        [(kind, _)] = unknown.most_common(1)
        warnings.warn(
            f"{unknown.total() / (unknown.total() + known):.0%} of the model's matrix weights stay "
            f"unrounded, most of them in {kind}; see halquant.nn.swap_layer",
            stacklevel=3,
        )


def swapped_layers(model: Module) -> dict[str, QATModule]:
    modules: dict[str, Any] = dict(model.named_modules(remove_duplicate=False))
    layers = {name: module for name, module in modules.items() if isinstance(module, QATModule)}
    if not layers:
        raise ValueError("the model has no swapped layer")
    for module in modules.values():
        if is_a(module, "FSDPModule"):  # A write to a gathered copy would be lost.
            module.reshard()
    return layers


def check_loaded(path: str, layer: QATModule) -> None:
    for name in layer._rounded:
        weight = layer.float_weight(name)
        if weight.is_meta or not layer._quantizer(name).is_ready_for(weight):
            raise ValueError(f"{path}: its weights or scales are not loaded")


def reset_quantizers(model: Module) -> None:
    """Calls `reset_quantizer()` on each swapped layer. Use it after loading float weights."""
    for layer in swapped_layers(model).values():
        layer.reset_quantizer()


@torch.no_grad()
def unswap_linears(model: Module) -> list[str]:
    """Turns every swapped layer back into a plain one that holds the rounded weights, in place.

    The model computes what it did. For that, a layer whose weight is tied gets one of its own.

    Returns:
        The names of the layers.
    """
    layers = swapped_layers(model)
    users = Counter(id(p) for module in model.modules() for p in module._parameters.values())
    is_sharded = any(is_a(module, "FSDPModule") for module in model.modules())
    for path, layer in layers.items():
        check_loaded(path, layer)
        for name in layer._rounded:
            if is_sharded and users[id(layer.float_weight(name))] > 1:
                raise ValueError(
                    f"{path}: FSDP cannot untie its weight; load the full state dict into a "
                    "swapped model that is not sharded, and unswap that"
                )

    for module in model.modules():
        if isinstance(module, ConverterQuantizer):
            module.detach_from_joined()
    untied = False
    for layer in dict.fromkeys(layers.values()):
        for name in layer._rounded:
            weight, rounded = layer.float_weight(name), layer.quantized_weight(name)
            if users[id(weight)] > 1:
                layer.register_parameter(name, Parameter(rounded, weight.requires_grad))
                untied = True
            else:
                weight.copy_(rounded)
            delattr(layer, quantizer_name(name))
        _restore_class(layer)
    if untied:
        _record_broken_ties(model)
    return list(layers)


def _restore_class(layer: Any) -> None:
    swapped_forward = MethodType(type(layer).forward, layer)
    del layer._rounded
    layer.__class__ = plain_class(type(layer))
    for name, value in vars(layer).items():  # accelerate's hooks keep the method that they wrap.
        if isinstance(value, MethodType) and value == swapped_forward:
            vars(layer)[name] = MethodType(type(layer).forward, layer)


def _record_broken_ties(model: Module) -> None:
    """Or transformers would tie the head to the embedding again, and other loaders would too."""
    modules: list[Any] = list(model.modules())
    for module in modules:
        ties = vars(module).get("all_tied_weights_keys")
        if not ties:
            continue
        named = dict(module.named_parameters(remove_duplicate=False))
        for target, source in list(ties.items()):
            if named.get(target) is not named.get(source):
                del ties[target]
        if not ties:  # The one option governs all of a model's ties.
            module.config.tie_word_embeddings = False
