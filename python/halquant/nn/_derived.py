"""The tensor that a layer gives for `weight`, `scale` and `offset`, which it computes.

A plain tensor would swallow `nn.init.zeros_(layer.weight)` in silence. This one is read as the
computed value, and hands on to the stored tensors whatever is meant for them.
"""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.utils.parametrize import ParametrizationList
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._pytree import tree_leaves, tree_map_only

from halquant.nn._callers import asker, is_in_peft_tuner

_DESCRIPTIONS = {
    *("device", "dim", "dtype", "element_size", "is_cpu", "is_cuda", "is_floating_point"),
    *("is_meta", "layout", "__len__", "ndim", "ndimension", "numel", "shape", "size"),
}
_OF_PARAMETERS = {
    *("grad", "grad_fn", "is_leaf", "register_hook", "register_post_accumulate_grad_hook"),
    *("requires_grad", "requires_grad_", "retain_grad", "retains_grad"),
}
_ASSIGNMENTS = {
    *("__iadd__", "__idiv__", "__ifloordiv__", "__imod__", "__imul__", "__ipow__", "__isub__"),
    *("__itruediv__", "__set__", "__setitem__"),
}


@dataclass
class Source:
    """What a `Derived` stands for."""

    read: Callable[[], Tensor]
    # Gives the stored tensor that a write changes.
    open: Callable[[], Tensor]
    # Has the shape, dtype and device of the value.
    like: Tensor
    # Gets the gradient. A view or a detached alias has none.
    parameter: Tensor | None
    value: Tensor | None = None

    def get(self) -> Tensor:
        if self.value is None:
            self.value = self.read()
        return self.value


class Derived(Tensor):
    """Reads give the value. Writes, gradients, optimizers and ties reach what is stored."""

    _source: Source

    @staticmethod
    def of(source: Source, *, lazily: bool = False) -> Tensor:
        """`lazily` is for a value that takes a collective, or cannot be computed yet."""
        _follow_ties_and_optimizers()
        is_bare = not lazily and type(source.get()) is Tensor
        # With the value's memory and history it also serves code that skips __torch_function__.
        result = (source.get() if is_bare else _placeholder(source.like)).as_subclass(Derived)
        result._source = source
        vars(result)["_is_param"] = source.parameter is not None  # For isinstance(_, Parameter).
        return result

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # An argument of a compiled function.
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        action = getattr(func, "__name__", "")
        name = func.__self__.__name__ if action in ("__get__", "__set__", "__delete__") else action
        subject = args[0] if args else kwargs.get("tensor")

        if func is torch.autograd.grad:
            outputs, inputs = args
            return func(_values(outputs), tree_map_only(cls, _owner, inputs), **_values(kwargs))
        if isinstance(subject, cls):
            source = subject._source
            if name in _DESCRIPTIONS:
                return func(source.like, *args[1:], **kwargs)
            if name in _OF_PARAMETERS and source.parameter is not None:
                result = func(source.parameter, *args[1:], **kwargs)
                return subject if result is source.parameter else result

        is_in_place = (
            action.endswith("_") and not action.endswith("__") and name != "requires_grad_"
        )
        is_write = is_in_place or (action in _ASSIGNMENTS and name != "requires_grad")
        targets = tree_leaves(subject if is_write else kwargs.get("out"))
        if written := [target for target in targets if isinstance(target, cls)]:
            return _write(func, args, kwargs, written)
        if asker() == "torch.nn.init":  # trunc_normal_ reads back what it has drawn.
            args = tree_map_only(cls, lambda tensor: tensor._source.open(), args)
            return func(*args, **kwargs)

        result = func(*_values(args), **_values(kwargs))
        if isinstance(subject, cls):
            return _follow_views(result, subject, lambda x: func(x, *_values(args[1:]), **kwargs))
        return result

    def __getattr__(self, name: str) -> Any:
        """What a `DTensor` has beyond a tensor, and the marks that libraries put on parameters."""
        if name == "_source":
            raise AttributeError(name)
        found = getattr(self._source.like, name)
        is_of_value = callable(found) or isinstance(found, Tensor)
        return getattr(self._source.get(), name) if is_of_value else found

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return copy.deepcopy(self._source.get().detach(), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._source.get().detach().__reduce_ex__(protocol)


def _placeholder(like: Tensor) -> Tensor:
    def refuse(gradient: Tensor) -> None:
        raise RuntimeError("give an autograd.Function layer.quantized_weight() of a sharded layer")

    nan = torch.full((), torch.nan, dtype=like.dtype, device=like.device, requires_grad=True)
    nan.register_hook(refuse)
    return nan.expand(like.shape)


def _values(tree: Any) -> Any:
    return tree_map_only(Derived, lambda tensor: tensor._source.get(), tree)


def _owner(tensor: Derived) -> Tensor:
    source = tensor._source
    return source.get() if source.parameter is None else source.parameter


def _write(func: Any, args: Any, kwargs: dict[str, Any], written: list[Derived]) -> Any:
    if func is Tensor.set_ and len(args) == 2 and args[0] is args[1]:  # parametrize does this.
        return args[0]
    if is_in_peft_tuner():
        raise RuntimeError(
            "peft cannot merge into or rewrite a swapped layer's weight, which would be rounded "
            "again; merge after halquant.nn.unswap_linears(model), and initialize adapters such "
            "as PiSSA's before swap_linears"
        )
    if func.__name__ == "__set__" and isinstance(args[1], Derived):  # weight.data += x ends so.
        written = [*written, args[1]]

    def resolve(tensor: Derived) -> Tensor:
        is_written = any(tensor is other for other in written)
        return tensor._source.open() if is_written else tensor._source.get()

    args, kwargs = tree_map_only(Derived, resolve, (args, kwargs))
    result = func(*args, **kwargs)
    for tensor in written:
        tensor._source.value = None
    return written[0] if isinstance(result, Tensor) else result


def _follow_views(result: Any, base: Derived, view: Callable[[Tensor], Any]) -> Any:
    """Makes a write to `weight.data` or `weight[0]` arrive too."""
    source = base._source
    if isinstance(result, tuple) and type(result) is tuple:
        return tuple(
            _follow_views(part, base, lambda x, index=index: view(x)[index])  # type: ignore[misc]
            for index, part in enumerate(result)
        )
    if result is source.value:
        return base
    if not isinstance(result, Tensor) or source.value is None:
        return result
    memories = (getattr(tensor, "_local_tensor", tensor) for tensor in (result, source.value))
    if not torch._C._is_alias_of(*memories):  # type: ignore[attr-defined]
        return result

    def open_view() -> Any:
        source.value = None
        return view(source.open())

    return Derived.of(Source(lambda: view(source.get()), open_view, result, None, result))


@functools.cache
def _follow_ties_and_optimizers() -> None:
    """Puts the parameter in the place of a `Derived` that a module or an optimizer was given."""

    def on_registration(module: torch.nn.Module, name: str, given: Any) -> Any:
        # peft adds its update to stacked experts by parametrizing them for one forward pass.
        if not isinstance(given, Derived) or isinstance(module, ParametrizationList):
            return None
        owner = _owner(given)
        return owner if isinstance(owner, Parameter) else Parameter(owner, given.requires_grad)

    def on_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        for group in optimizer.param_groups:
            for index, given in enumerate(group["params"]):
                if type(given) is Derived:
                    group["params"][index] = owner = _owner(given)
                    if given in optimizer.state:
                        optimizer.state[owner] = optimizer.state.pop(given)

    register_module_parameter_registration_hook(on_registration)
    register_optimizer_step_pre_hook(on_step)
