"""For tensors that have no values: refuses what the runtime would refuse, and makes the results.

The runtime itself judges dtypes and options, in a call on empty arrays. Devices and shapes are
compared here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from halquant._description import Arguments, Description, Form, Operator, are_numbers
from halquant._options import DTYPES, spelling


def _may_equal(left: Sequence[int], right: Sequence[int]) -> bool:
    if len(left) != len(right):
        return False
    return not any(are_numbers(a, b) and a != b for a, b in zip(left, right, strict=True))


def _stand_in(name: str, tensor: Tensor, form: Form) -> Any:
    """The argument as it would be if the main tensor had no elements."""
    shape = form.shape_of([dim.size if dim.along is None else 0 for dim in form.dims])
    dtype = spelling(tensor.dtype)
    try:
        return np.zeros(shape, dtype)
    except TypeError:
        if dtype not in DTYPES.values():
            raise TypeError(f"{name} has dtype {tensor.dtype}, which no operator takes") from None
        return np.zeros(shape, [(dtype, "uint8")])  # The extension takes this for that dtype.


def check(operator: Operator, arguments: Arguments) -> Description:
    description, main = operator.describe(arguments), arguments[operator.main]
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    forms = {name: description.forms(name, main) for name in tensors}
    arrays = {name: _stand_in(name, tensor, forms[name][0]) for name, tensor in tensors.items()}
    operator.kernel(*{**arguments, **arrays}.values())

    for name, tensor in tensors.items():
        if tensor.device != main.device:
            raise ValueError(
                f"{name} is on device {tensor.device}; it must be on {main.device}, "
                f"as {operator.main} is"
            )
        if not any(_may_equal(tensor.shape, form.shape) for form in forms[name]):
            choices = " or ".join(dict.fromkeys(str(list(form.shape)) for form in forms[name]))
            raise ValueError(f"{name} has shape {list(tensor.shape)}; it must be {choices}")
    return description


def empty_results(
    operator: Operator, arguments: Arguments, description: Description
) -> list[Tensor]:
    main: Tensor = arguments[operator.main]

    def empty(form: Form) -> Tensor:
        if form.gradient_of:
            argument: Tensor = arguments[form.gradient_of]
            return argument.new_empty(argument.shape)
        if form.column_stride is None:
            return main.new_empty(form.shape, dtype=form.dtype)
        *batch, _, columns = form.shape
        strides = main.new_empty((*batch, columns, form.column_stride)).mT.stride()
        return main.new_empty_strided(form.shape, strides, dtype=form.dtype)

    return [empty(form) for form in description.results]


def fake(operator: Operator, *values: Any) -> Any:
    arguments = operator.by_name(values)
    return operator.as_returned(empty_results(operator, arguments, check(operator, arguments)))
