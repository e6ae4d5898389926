"""The operators' derivatives, in reverse and in forward mode, to any order.

`torch.library.register_autograd` has no forward mode, where it gives zeros, and fails under
`torch.func`. These kernels do what those of PyTorch's own operators do: they record one level of
differentiation, and leave any others to the dispatcher.

A straight-through estimator holds the rounding errors fixed, which makes a fake quantizer locally
linear. So there are only two maps, its Jacobian (a `Tangent`) and the transpose (its backward
twin), and each is the derivative of the other.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C._functorch import is_gradtrackingtensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch._ops import OpOverload
from torch.autograd.function import _SingleLevelFunction

from halquant._description import Operator

# Takes the operator and its twin, the tangents, and the forward call's arguments.
Tangent = Callable[[OpOverload, OpOverload, Sequence[Tensor], Sequence[Any]], Tensor]
Kernel = Callable[..., Any]
# From the tensors of a forward call, what to save for its backward pass.
Keep = Callable[[Sequence[Tensor]], Sequence[Tensor]]

_DEVICES = (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)


def affine_tangent(
    _operator: OpOverload, twin: OpOverload, tangents: Sequence[Tensor], arguments: Sequence[Any]
) -> Tensor:
    """This Jacobian is diagonal, and so its own transpose."""
    result: Tensor = twin(tangents[0].to(arguments[0].dtype), *arguments)
    return result


def qat_tangent(
    operator: OpOverload, twin: OpOverload, tangents: Sequence[Tensor], arguments: Sequence[Any]
) -> Tensor:
    """The kernels decide what is rounded and clipped, so that both modes agree on every tie."""
    weight, scale, *offsets = (tensor.float() for tensor in arguments[: len(tangents)])
    options = arguments[len(tangents) :]
    eps = options[2 if offsets else 0]

    def per_weight(small: Tensor) -> Tensor:
        return small.expand(-1, options[0]).reshape(weight.shape) if offsets else small

    centred = weight - per_weight(offsets[0]) if offsets else weight
    at_zero = centred, scale, *map(torch.zeros_like, offsets), *options
    inside = twin(torch.ones_like(weight), *at_zero)[0] != 0
    step = per_weight(scale)
    slope = ((operator(*at_zero) - centred.where(inside, 0)) / step).where(step > eps, 0)

    of_weight, of_scale, *of_offsets = (tangent.float() for tangent in tangents)
    direct = of_weight.where(inside, per_weight(of_offsets[0]) if offsets else 0)
    total: Tensor = direct + slope * per_weight(of_scale)
    return total.to(dtype=arguments[0].dtype)


class _Call:
    """A call that has reached autograd."""

    def __init__(self, operator: Operator, keys: Any, arguments: Sequence[Any]) -> None:
        self.operator, self.arguments = operator, arguments
        self.keys = keys & torch._C._after_autograd_keyset
        self.is_plain = self.keys.highestPriorityTypeId() in _DEVICES
        self.records_reverse = torch.is_grad_enabled()
        self.records_forward = torch._C._is_fwd_grad_enabled()

    def run(self) -> Any:
        if self.is_plain:  # The dispatcher would only come back to Python for this.
            return self.operator.kernel(*self.arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return self.operator.overload.redispatch(self.keys, *self.arguments)

    def run_inside_function(self) -> Any:
        """A Function turns both modes off, but the outer transforms of `torch.func` need them."""
        torch._C._set_grad_enabled(self.records_reverse)
        torch._C._set_fwd_grad_enabled(self.records_forward)
        try:
            return self.run()
        finally:
            torch._C._set_grad_enabled(False)
            torch._C._set_fwd_grad_enabled(False)

    def needs_gradient(self, inputs: Sequence[Tensor]) -> bool:
        return self.records_reverse and any(tensor.requires_grad for tensor in inputs)

    def may_have_tangent(self, inputs: Sequence[Tensor]) -> bool:
        """A compiled graph opens a dual level behind Python's back, so the tensors are asked."""
        if not self.records_forward:
            return False
        return not self.is_plain or any(torch._unpack_dual(x, 0)[1] is not None for x in inputs)


def _function(operator: Operator, **methods: Callable[..., Any]) -> Callable[..., Any]:
    """The `apply` of a Function that is named after the operator, as `grad_fn` shows."""
    name = operator.name.title().replace("_", "")
    static = {key: staticmethod(method) for key, method in methods.items()}
    function: Any = type(name, (_SingleLevelFunction,), static)

    def apply(*inputs: Any) -> Any:
        with enable_single_level_autograd_function():
            return function.apply(*inputs)

    return apply


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def _linear_kernel(
    operator: Operator,
    variables: int,
    first_saved: int,
    keep: Keep,
    jvp: Callable[[Sequence[Tensor], Sequence[Any]], Any],
    vjp: Callable[[Sequence[Tensor], Sequence[Any]], Any],
) -> Kernel:
    """For an operator that is linear in its first `variables` arguments.

    `jvp` and `vjp` get the arguments from `first_saved` on as constants.
    """

    def forward(ctx: Any, call: _Call, *inputs: Tensor) -> Any:
        results = call.run_inside_function()
        saved = call.arguments[first_saved:]
        tensors = [value for value in saved if isinstance(value, Tensor)]
        ctx.options = saved[len(tensors) :]
        ctx.save_for_forward(*tensors)
        if call.needs_gradient(inputs):
            ctx.save_for_backward(*keep(tensors))
        return results

    def constants(ctx: Any) -> tuple[Any, ...]:
        return *(tensor.detach() for tensor in ctx.saved_tensors), *ctx.options

    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_as_tuple(vjp(gradients, constants(ctx)))

    def tangent(ctx: Any, _call: None, *tangents: Tensor) -> Any:
        arguments = constants(ctx)
        # Or an outer jvp would take this tangent for a constant.
        with torch.autograd.forward_ad._set_fwd_grad_enabled(True):
            return jvp(tangents, arguments)

    apply = _function(operator, forward=forward, backward=backward, jvp=tangent)

    def kernel(keys: Any, *arguments: Any) -> Any:
        call, inputs = _Call(operator, keys, arguments), arguments[:variables]
        if call.needs_gradient(inputs) or call.may_have_tangent(inputs):
            return apply(call, *inputs)
        return call.run()

    return kernel


def snapshot(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """PyTorch's affine operators save a mask, so their inputs may change before the backward pass.

    Ours compute it again, from copies. A weight's copy would only cost memory.
    """
    x, *small = tensors
    is_weight = isinstance(x, torch.nn.Parameter) and x.requires_grad
    return x if is_weight else x.clone(), *(tensor.clone() for tensor in small)


def kernels_with_twin(
    operator: Operator, twin: Operator, tangent: Tangent, keep: Keep
) -> tuple[Kernel, Kernel]:
    def jacobian(tangents: Sequence[Tensor], arguments: Sequence[Any]) -> Tensor:
        return tangent(operator.overload, twin.overload, tangents, arguments)

    def transpose(gradients: Sequence[Tensor], arguments: Sequence[Any]) -> Any:
        return twin.overload(gradients[0].to(arguments[0].dtype), *arguments)

    return (
        _linear_kernel(operator, len(twin.overload._schema.returns), 0, keep, jacobian, transpose),
        _linear_kernel(twin, 1, 1, keep, transpose, jacobian),
    )


def _refusal(operator: Operator) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise NotImplementedError(
            f"halquant.{operator.function} has no derivative; detach its arguments, or use a fake "
            "quantizer such as halquant.qat_symmetric_per_channel"
        )

    return refuse


def kernel_without_derivative(operator: Operator) -> Kernel:
    """To autograd the results are constants. `torch.func` would call their derivative zero."""

    def forward(ctx: Any, call: _Call, *inputs: Tensor) -> Any:
        results = call.run_inside_function()
        if not any(map(is_gradtrackingtensor, inputs)):
            ctx.mark_non_differentiable(*_as_tuple(results))
        return tuple(results) if isinstance(results, list) else results

    refuse = _refusal(operator)
    apply = _function(operator, forward=forward, backward=refuse, jvp=refuse)

    def kernel(keys: Any, *arguments: Any) -> Any:
        call = _Call(operator, keys, arguments)
        inputs = [value for value in arguments if isinstance(value, Tensor)]
        if call.may_have_tangent(inputs) or any(map(is_gradtrackingtensor, inputs)):
            return apply(call, *inputs)
        return call.run()

    return kernel


def kernel_that_writes(operator: Operator) -> Kernel:
    """For an operator that writes some of its arguments. Every refusal comes before it does."""
    refuse = _refusal(operator)
    refuse_tangents = _function(operator, forward=lambda *_: None, jvp=refuse)

    def kernel(keys: Any, *arguments: Any) -> Any:
        call = _Call(operator, keys, arguments)
        written = operator.written(operator.by_name(arguments))
        for name, tensor in written.items():
            if call.needs_gradient([tensor]):
                raise RuntimeError(
                    f"{name} requires grad; halquant.{operator.function} writes it in place and "
                    "has no derivative, so detach it or call under torch.no_grad()"
                )
        tensors = [value for value in arguments if isinstance(value, Tensor)]
        if call.needs_gradient(list(filter(is_gradtrackingtensor, tensors))):
            refuse()
        if call.may_have_tangent(tensors):
            refuse_tangents(*tensors)
        results = call.run()
        # The extension sees only the tensors inside a subclass.
        torch.autograd.graph.increment_version(list(written.values()))
        return results

    return kernel
