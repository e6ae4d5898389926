"""The swapped layers. Each keeps its parameters where they were, and gains a quantizer for them."""

import functools
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor
from torch.fx._symbolic_trace import is_fx_symbolic_tracing
from torch.nn import Parameter

from halquant.nn._callers import (
    MANAGERS,
    REPARAMETRIZERS,
    arguments_of_fully_shard,
    asker,
    is_in_peft_tuner,
)
from halquant.nn._converter_quantizer import ConverterQuantizer
from halquant.nn._converter_schemes import ConverterScheme
from halquant.nn._derived import Derived, Source
from halquant.nn._layouts import Layout
from halquant.nn._quantizer import Quantizer
from halquant.nn._rounder import Rounder
from halquant.nn._schemes import Scheme, as_scheme
from halquant.nn._sharded import is_distributed, shard_apart_if_needed, whole

# DataParallel and FSDP1 take a parameter away and assign a plain tensor. Under the weight's own
# name it would be read unrounded, so it gets this prefix.
_LENT = "_lent_"
_HOOKS = ("_forward_", "_backward_", "_is_full_backward_hook")


def quantizer_name(weight_name: str) -> str:
    # transformers would take a key that starts with a stack's name for the stack, and split it.
    return "quantizer" if weight_name == "weight" else f"for_{weight_name}_quantizer"


def make_quantizer(scheme: Scheme | ConverterScheme, layout: Layout, weight: Any) -> Rounder:
    if isinstance(scheme, ConverterScheme):
        return ConverterQuantizer(scheme, layout, weight)
    return Quantizer(scheme, layout, weight)


def _is_traced(tensor: Tensor) -> bool:
    """Whether the stored tensor is a stand-in for one call, which nobody will write to."""
    is_ordinary = issubclass(type(tensor), Parameter) or is_distributed(tensor)
    is_transformed = torch._C._are_functorch_transforms_active()
    return not is_ordinary or is_transformed or is_fx_symbolic_tracing()


class QATModule(torch.nn.Module):
    """The base of every swapped layer.

    A float weight stays a parameter under its own name, which is how optimizers, state dicts and
    sharding know it. Read as an attribute, it is rounded.
    """

    _rounded: tuple[str, ...] = ()

    def _attach(self, quantizers: dict[str, Rounder]) -> None:
        for name, quantizer in quantizers.items():
            self.add_module(quantizer_name(name), quantizer.train(self.training))
        self._rounded = tuple(quantizers)

    def _quantizer(self, name: str) -> Rounder:
        if name not in self._rounded:
            raise ValueError(f"name is {name!r}; it must be one of {', '.join(self._rounded)}")
        quantizer = self._modules[quantizer_name(name)]
        assert isinstance(quantizer, Rounder)
        return quantizer

    def _stored(self, name: str) -> Any:
        """None only while peft has parametrized the weight, on top of the rounded one."""
        return (
            self._parameters[name]
            if name in self._parameters
            else getattr(self, _LENT + name, None)
        )

    @property
    def scheme(self) -> Scheme | ConverterScheme:
        scheme: Scheme | ConverterScheme = self._quantizer(self._rounded[0]).scheme
        return scheme

    def float_weight(self, name: str = "weight") -> Parameter:
        """The parameter that is trained."""
        self._quantizer(name)
        parameter: Parameter = self._stored(name)
        return parameter

    def quantized_weight(self, name: str = "weight") -> Tensor:
        """The rounded weight that the forward pass uses."""
        quantizer = self._quantizer(name)
        weight = self._stored(name)
        return getattr(self, name) if weight is None else quantizer.round(weight)

    def reset_quantizer(self) -> None:
        """Fits the levels to the range of the present weights, so that none of them is clipped.

        On a sharded layer, every process must call this.
        """
        for name in self._rounded:
            self._quantizer(name).fit(self.float_weight(name))

    def __getattr__(self, name: str) -> Any:
        if name in self._rounded and self._stored(name) is not None:
            if torch.compiler.is_dynamo_compiling():
                return self._quantizer(name).round(self._stored(name))
            return self._weight_for(asker(), name)
        if name in ("scale", "offset") and self._rounded == ("weight",):
            return self._level(name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("scale", "offset") and self._rounded == ("weight",):
            level = self._level(name)
            if level is None:
                raise AttributeError(f"{self.scheme} has no {name}")
            level.detach().copy_(value.detach())
            return
        is_lent = name in self._rounded and name not in self._parameters
        super().__setattr__(_LENT + name if is_lent and type(value) is Tensor else name, value)

    def __delattr__(self, name: str) -> None:
        if name in self._rounded and asker().startswith("peft."):
            raise RuntimeError(f"this adapter of peft replaces {name}, so it cannot be swapped too")
        is_lent = name not in self._parameters and _LENT + name in vars(self)
        super().__delattr__(_LENT + name if is_lent else name)

    def _weight_for(self, reader: str, name: str) -> Tensor:
        weight, quantizer = self.float_weight(name), self._quantizer(name)
        if reader.startswith(MANAGERS):
            return weight
        if reader.startswith(REPARAMETRIZERS) and not is_in_peft_tuner():
            raise TypeError(f"{name} is rounded, and cannot also be pruned or parametrized")
        source = Source(lambda: quantizer.round(weight), lambda: weight, weight, weight)
        if _is_traced(weight):
            return source.get()
        is_lazy = is_distributed(weight) or not quantizer.is_ready_for(weight)
        return Derived.of(source, lazily=is_lazy)

    def _level(self, name: str) -> Any:
        quantizer = self._quantizer("weight")
        learned = getattr(quantizer, f"relative_{name}", None)
        if learned is None or not isinstance(quantizer, Quantizer):
            return None

        def read() -> Any:
            scale, offset = quantizer.levels()
            return scale if name == "scale" else offset

        def open_fitted() -> Any:
            quantizer.rebase()
            return getattr(quantizer, f"fitted_{name}")

        if torch.compiler.is_dynamo_compiling() or _is_traced(learned):
            return read()
        source = Source(read, open_fitted, quantizer.fitted_scale, learned)
        return Derived.of(source, lazily=is_distributed(learned))

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        for name in self._rounded:
            weight, quantizer = self._stored(name), self._quantizer(name)
            # After assign=True, so that the model can be moved, and an optimizer made, at once.
            if weight is not None and not weight.is_meta and quantizer.settings.is_meta:
                quantizer.to_empty(device=weight.device)

    def children(self) -> Iterator[torch.nn.Module]:
        # This is how fully_shard finds the quantizers, and so the last moment to take them from it.
        if asker().startswith("torch.distributed.fsdp.") and (call := arguments_of_fully_shard()):
            for name in self._rounded:
                shard_apart_if_needed(self._quantizer(name), self.float_weight(name), call)
        return super().children()

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        # ColwiseParallel registers the parameters of a layer's children through the layer.
        child, _, leaf = name.rpartition(".")
        if child in map(quantizer_name, self._rounded):
            self.get_submodule(child).register_parameter(leaf, param)
        else:
            super().register_parameter(name, param)


class QATLinear(QATModule, torch.nn.Linear):
    """A linear layer whose weight is rounded to the levels of `scheme` whenever it is read.

    Attributes:
        scale: The present steps, `[count, 1]`, in float32.
        offset: The present centres of a `PerGroup` scheme, likewise. Otherwise None.
        quantizer: Holds the parameters from which those two are computed.
    """

    scale: Tensor
    offset: Tensor | None
    quantizer: Quantizer

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        scheme: Scheme | ConverterScheme | str,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self._quantize_with(scheme)

    def _quantize_with(self, scheme: Scheme | ConverterScheme | str) -> None:
        layout = Layout((self.out_features, self.in_features))
        self._attach(
            {"weight": make_quantizer(as_scheme(scheme), layout, self._parameters["weight"])}
        )

    @classmethod
    def from_linear(cls, linear: torch.nn.Linear, scheme: Scheme | ConverterScheme | str) -> Self:
        """A new layer with the very parameters of `linear`, and with its hooks."""
        layer = cls(linear.in_features, linear.out_features, device="meta", scheme=scheme)
        layer.weight, layer.bias = linear.weight, linear.bias
        layer._quantize_with(scheme)
        for name, hooks in vars(linear).items():
            if name.startswith(_HOOKS):
                vars(layer)[name] = hooks.copy() if isinstance(hooks, dict) else hooks
        return layer.train(linear.training)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.reset_quantizer()

    def forward(self, input: Tensor) -> Tensor:
        return torch.nn.functional.linear(input, self.quantized_weight(), self.bias)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if prefix + "scale" in state_dict and isinstance(self.quantizer, Quantizer):
            self._migrate(state_dict, prefix, errors=rest[-1])
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _migrate(self, state_dict: dict[str, Any], prefix: str, errors: list[str]) -> None:
        """Version 0.1 stored the scales and offsets themselves, and rounded with at least `eps`."""
        quantizer = self.quantizer
        names = [name for name in ("scale", "offset") if prefix + name in state_dict]
        stored = {name: whole(state_dict.pop(prefix + name)).detach().float() for name in names}
        shapes = {name: list(tensor.shape) for name, tensor in stored.items()}
        wanted = ["scale"] if quantizer.fitted_offset is None else ["scale", "offset"]
        expected = {name: list(quantizer.fitted_scale.shape) for name in wanted}
        if shapes != expected:
            errors.append(f"{prefix[:-1]!r} was saved with {shapes}; {self.scheme} has {expected}")
            return
        eps = quantizer.scheme.eps
        scale = torch.where(stored["scale"] > eps, stored["scale"], eps)
        state = quantizer.state_at(scale, stored["offset"].clone() if "offset" in stored else None)
        state_dict.update({f"{prefix}quantizer.{name}": value for name, value in state.items()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "scale" in self._parameters:  # A whole layer, pickled by version 0.1.
            stored = {name: self._parameters.pop(name) for name in ("scale", "offset")}
            self._quantize_with(vars(self).pop("scheme"))
            levels = {name: value for name, value in stored.items() if value is not None}
            self.quantizer.requires_grad_(levels["scale"].requires_grad)
            self.load_state_dict(levels, strict=False)


class _WithOwnForward(QATModule):
    """Joined with the class of any layer but a plain `Linear`, whose `forward` it keeps."""

    _plain_class: type[torch.nn.Module]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return super().forward(*args, **kwargs)
        # A loop over experts reads the whole stack for each of them. It is rounded once.
        names = [name for name in self._rounded if self._stored(name) is not None]
        vars(self).update({name: self.quantized_weight(name) for name in names})
        try:
            return super().forward(*args, **kwargs)
        finally:
            for name in names:
                vars(self).pop(name, None)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _new_swapped, (self._plain_class,), self.__getstate__()  # type: ignore[no-untyped-call]


@functools.cache
def swapped_class(plain: type) -> type[QATModule]:
    if plain is torch.nn.Linear:
        return QATLinear
    return type(f"QAT{plain.__name__}", (_WithOwnForward, plain), {"_plain_class": plain})


def _new_swapped(plain: type) -> QATModule:
    """Pickles name this function, since they cannot name a class that is made on demand."""
    return object.__new__(swapped_class(plain))


def plain_class(swapped: Any) -> Any:
    """Undoes `swapped_class`, also beneath the class that `fully_shard` puts on top."""
    if "_plain_class" in vars(swapped):
        return swapped._plain_class
    if not issubclass(swapped, QATModule):
        return swapped
    if swapped.__bases__[0].__name__ != "FSDPModule":
        return torch.nn.Linear
    wrapper, plain = map(plain_class, swapped.__bases__)
    return type(f"FSDP{plain.__name__}", (wrapper, plain), dict(vars(swapped)))
