"""Makes PyTorch operators of the descriptions in `ops.py`.

Each decorator takes a function that names an operator and describes a call of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from halquant import _autograd, _checks, _vmap
from halquant._description import Arguments, Describe, Description, Dim, Operator

Decorator = Callable[[Describe], None]

library = torch.library.Library("halquant", "DEF")
operators: list[Operator] = []


def _define(operator: Operator) -> Operator:
    library.define(operator.name + operator.signature, tags=(torch.Tag.pt2_compliant_tag,))
    library.impl(operator.name, operator.kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(operator.overload, partial(_checks.fake, operator), lib=library)
    torch.library.register_vmap(operator.overload, partial(_vmap.run, operator), lib=library)
    operators.append(operator)
    return operator


def _differentiate(operator: Operator, kernel: _autograd.Kernel) -> None:
    library.impl(operator.name, kernel, "Autograd", with_keyset=True)


def _first_name(parameters: str) -> str:
    return parameters.split(",")[0].split()[1]


def define_without_derivative(
    name: str,
    function: str,
    parameters: str,
    returns: str,
    describe: Describe,
    takes_matrix: bool = False,
) -> None:
    signature, main = f"({parameters}) -> {returns}", _first_name(parameters)
    operator = _define(Operator(name, function, signature, main, describe, takes_matrix))
    make = _autograd.kernel_that_writes if operator.outputs else _autograd.kernel_without_derivative
    _differentiate(operator, make(operator))


def without_derivative(parameters: str, returns: str, *, takes_matrix: bool = False) -> Decorator:
    def define(describe: Describe) -> None:
        name = describe.__name__
        define_without_derivative(name, name, parameters, returns, describe, takes_matrix)

    return define


def with_twin(
    parameters: str,
    gradients: Sequence[str],
    tangent: _autograd.Tangent,
    keep: _autograd.Keep = tuple,
    *,
    takes_matrix: bool = False,
) -> Decorator:
    """Also defines `name_backward`, which gives the gradients of the first few arguments."""

    def define(describe: Describe) -> None:
        name, main = describe.__name__, _first_name(parameters)

        def describe_twin(dims: list[Dim], call: Arguments) -> Description:
            forward = describe(dims, call)
            forms = {of: forward.forms(of, call[main])[0] for of in gradients}
            return replace(forward, results=[replace(forms[of], gradient_of=of) for of in forms])

        twin, signature = f"{name}_backward", f"({parameters}) -> Tensor"
        of_twin = f"(Tensor g, {parameters}) -> ({', '.join(['Tensor'] * len(gradients))})"
        pair = (
            _define(Operator(name, name, signature, main, describe, takes_matrix)),
            _define(Operator(twin, twin, of_twin, main, describe_twin, takes_matrix)),
        )
        kernels = _autograd.kernels_with_twin(*pair, tangent, keep)
        for operator, kernel in zip(pair, kernels, strict=True):
            _differentiate(operator, kernel)

    return define
