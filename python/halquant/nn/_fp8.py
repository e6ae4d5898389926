"""Linear layers whose three products run in FP8."""

import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import Linear, Module
from torch.nn.functional import pad

from halquant.nn._fp8_recipes import MULTIPLE, RECIPES, Operand, product
from halquant.nn._layouts import is_swappable


class _Products(torch.autograd.Function):
    """Each tensor is cast once, in the orientations that the wanted gradients need."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        name: str,
        dtype: torch.dtype,
        wanted: tuple[bool, bool],
        keeps_weight: bool,
    ) -> Tensor:
        recipe, (wants_dx, wants_dw) = RECIPES[name], wanted
        x_direct, x_t = recipe.input.to_operands(x, True, wants_dw)
        w_direct, w_t = recipe.weight.to_operands(weight, True, wants_dx and not keeps_weight)
        assert x_direct is not None and w_direct is not None
        kept = weight if wants_dx and keeps_weight else None
        ctx.save_for_backward(*(x_t or (None, None)), *(w_t or (None, None)), kept)
        ctx.recipe, ctx.wanted, ctx.dtypes = name, wanted, (x.dtype, weight.dtype)
        y: Tensor = product(*x_direct, *w_direct, name, True, dtype, True)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        recipe = RECIPES[ctx.recipe]
        x_codes, x_scales, w_codes, w_scales, weight = ctx.saved_tensors
        g_direct, g_t = recipe.gradient.to_operands(g, *ctx.wanted)
        dx = dw = None
        if g_direct is not None:
            w_t = Operand(w_codes, w_scales) if weight is None else recipe.weight(weight.T)
            dx = product(*g_direct, *w_t, ctx.recipe, True, ctx.dtypes[0], False)
        if g_t is not None:
            dw = product(*g_t, x_codes, x_scales, ctx.recipe, False, ctx.dtypes[1], False)
        return dx, dw, None, None, None, None


class FP8Linear(Linear):
    """What `train_in_fp8` turns a `Linear` into. Its parameters are those that it had."""

    recipe: str

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if input.numel() == 0:  # An expert may get no token.
            return super().forward(input)
        device = input.device.type
        is_mixed = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if is_mixed else input.dtype

        x = input.reshape(-1, input.shape[-1])
        if x.shape[1] != self.in_features:
            raise ValueError(f"input has {x.shape[1]} features; the layer takes {self.in_features}")
        tokens = x.shape[0]
        if tokens % MULTIPLE != 0:  # Rows of zeros change no scale and no sum.
            x = pad(x, (0, 0, 0, -tokens % MULTIPLE))
        learns = torch.is_grad_enabled()
        wanted = learns and x.requires_grad, learns and weight.requires_grad
        # Saved codes would keep the whole model on each rank, and a frozen weight costs nothing.
        keeps_weight = getattr(self, "_is_fsdp_managed_module", False) or not weight.requires_grad
        y: Tensor = _Products.apply(x, weight, self.recipe, dtype, wanted, keeps_weight)
        if len(y) != tokens:  # Even a whole slice would cost its gradient a copy.
            y = y[:tokens]
        y = y.view(*input.shape[:-1], self.out_features)
        return y if self.bias is None else y + self.bias.to(dtype)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, recipe={self.recipe!r}"


class FP8Report(NamedTuple):
    """What `train_in_fp8` did: the layers that now run in FP8, and why each other one does not."""

    converted: list[str]
    kept: dict[str, str]


def _objection(layer: Module) -> str | None:
    if not isinstance(layer, Linear) or type(layer) not in (Linear, FP8Linear):
        return f"it is a {type(layer).__name__}, and not a plain Linear"
    sizes = layer.in_features, layer.out_features
    if any(size == 0 or size % MULTIPLE for size in sizes):
        return f"its sizes, {sizes[0]} to {sizes[1]}, are not multiples of {MULTIPLE}"
    if layer.weight.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return f"its weight is {layer.weight.dtype}"
    return None


def _convert(layer: Any, recipe: str) -> None:
    plain_forward = MethodType(Linear.forward, layer)
    # The object stays, and with it its hooks, its ties and every reference to it.
    layer.__class__ = FP8Linear
    layer.recipe = recipe
    for name, value in vars(layer).items():  # accelerate's hooks keep the method that they wrap.
        if isinstance(value, MethodType) and value == plain_forward:
            vars(layer)[name] = MethodType(FP8Linear.forward, layer)


def train_in_fp8(
    model: Module, recipe: str = "block", *, include: Callable[[str, Any], bool] | None = None
) -> FP8Report:
    """Makes the linear layers of `model` run their three products in FP8, in place.

    The parameters and the state dict do not change. A layer that the products cannot take stays as
    it is, and is named in a warning and in the result.

    Args:
        model: The model, or one `Linear`.
        recipe: What shares a scale. "block" is 1x128 values of an activation or a gradient and
            128x128 of a weight, "row" is all that a product sums over, and "tensor" is everything.
        include: Is given each layer's qualified name and the layer, and says whether to convert it.
    """
    if recipe not in RECIPES:
        raise ValueError(f"recipe is {recipe!r}; it must be one of {', '.join(map(repr, RECIPES))}")
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if (isinstance(layer, Linear) or is_swappable(layer))
        and (include is None or include(name, layer))
    }
    objections = {name: _objection(layer) for name, layer in layers.items()}
    kept = {name: why for name, why in objections.items() if why}
    converted = [name for name in layers if name not in kept]
    example = "; ".join(f"{name or 'the model'}: {why}" for name, why in list(kept.items())[:3])
    if not converted:
        raise ValueError(f"no layer can run in FP8: {example or 'there is no Linear to convert'}")
    if kept:
        warnings.warn(
            f"{len(kept)} of {len(layers)} layers stay as they are. {example}", stacklevel=2
        )
    for name in converted:
        _convert(layers[name], recipe)
    return FP8Report(converted, kept)
