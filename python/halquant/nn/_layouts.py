"""Which modules hold the matrices of linear layers, and how the matrices lie in them."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """A parameter of `shape` as `count` matrices, each `[out, in]` or, transposed, `[in, out]`."""

    shape: tuple[int, ...]
    is_transposed: bool = False
    count: int = 1

    @property
    def sides(self) -> tuple[int, int]:
        rows = self.shape[-2] if len(self.shape) == 3 else self.shape[0] // self.count
        return rows, self.shape[-1]

    @property
    def out_features(self) -> int:
        return self.sides[1 if self.is_transposed else 0]

    @property
    def in_features(self) -> int:
        return self.sides[0 if self.is_transposed else 1]

    def to_rows(self, weight: Tensor) -> Tensor:
        """One matrix, with a row for each output feature of each matrix."""
        if self.is_transposed:
            weight = weight.reshape(self.count, *self.sides).mT
        return weight.flatten(0, -2)

    def from_rows(self, rows: Tensor) -> Tensor:
        if self.is_transposed:
            # With other strides than the parameter's, a product would add in another order.
            rows = rows.reshape(self.count, self.out_features, self.in_features).mT.contiguous()
        # Nothing else holds `rows`, and FSDP warns of a module that returns an ordinary view.
        return rows if rows.shape == self.shape else torch.ops.aten._unsafe_view(rows, self.shape)


# transformers' classes go by name, so that it need not be installed. These do not say their layout.
_EXPERTS_OUT_IN = {"InklingSharedExperts", "JetMoeParallelExperts"}
_EXPERTS_IN_OUT = {"Llama4TextExperts"}
_PLAIN_SUBCLASSES = {"FalconLinear"}


def _stacks(module: torch.nn.Module) -> dict[str, tuple[int, ...]]:
    has_experts = hasattr(module, "num_experts") or hasattr(module, "is_transposed")
    if not has_experts and "expert" not in type(module).__name__.lower():
        return {}
    return {
        name: tuple(parameter.shape)
        for name, parameter in module.named_parameters(recurse=False)
        if parameter.dim() == 3 and "bias" not in name
    }


def _stacks_are_transposed(module: torch.nn.Module, stacks: dict[str, tuple[int, ...]]) -> bool:
    kind = type(module).__name__
    if hasattr(module, "is_transposed"):
        return bool(module.is_transposed)
    if kind in _EXPERTS_OUT_IN | _EXPERTS_IN_OUT:
        return kind in _EXPERTS_IN_OUT
    if stacks.keys() == {"gate_up_proj", "down_proj"}:
        count, rows, columns = stacks["down_proj"]
        if stacks["gate_up_proj"] in ((count, 2 * columns, rows), (count, columns, 2 * rows)):
            return stacks["gate_up_proj"] == (count, columns, 2 * rows)
    raise ValueError(
        f"the layout of {kind} is unknown; set its attribute is_transposed to False for "
        "[experts, out, in] or to True for [experts, in, out], or leave it out with include"
    )


def _is_conv1d(module: torch.nn.Module) -> bool:
    return hasattr(module, "nf") and any(kind.__name__ == "Conv1D" for kind in type(module).__mro__)


def is_swappable(module: torch.nn.Module) -> bool:
    """Whether it is known to use its matrices in plain products. A subclass of `Linear` is not."""
    return (
        type(module) is torch.nn.Linear
        or type(module).__name__ in {"DbrxExpertGLU", *_PLAIN_SUBCLASSES}
        or _is_conv1d(module)
        or bool(_stacks(module))
    )


def layouts_of(module: torch.nn.Module) -> dict[str, Layout]:
    """The layout of each parameter to round."""

    def matrix(name: str, is_transposed: bool = False, count: int = 1) -> dict[str, Layout]:
        parameter = module._parameters.get(name)
        if parameter is None:
            raise ValueError(f"{name} is no parameter; undo its pruning or parametrization first")
        if torch.nn.parameter.is_lazy(parameter):
            raise ValueError(f"{name} has no shape yet; run the lazy layer once first")
        return {name: Layout(tuple(parameter.shape), is_transposed, count)}

    if isinstance(module, torch.nn.Linear):
        return matrix("weight")
    if _is_conv1d(module):
        return matrix("weight", is_transposed=True)
    if isinstance(module, torch.nn.MultiheadAttention):
        if module._qkv_same_embed_dim:
            return matrix("in_proj_weight", count=3)
        return matrix("q_proj_weight") | matrix("k_proj_weight") | matrix("v_proj_weight")
    if type(module).__name__ == "DbrxExpertGLU":
        count = vars(module)["moe_num_experts"]
        return matrix("w1", False, count) | matrix("v1", False, count) | matrix("w2", True, count)
    if stacks := _stacks(module):
        is_transposed = _stacks_are_transposed(module, stacks)
        return {name: Layout(shape, is_transposed, shape[0]) for name, shape in stacks.items()}
    raise TypeError(
        f"layer has type {type(module).__name__}; it must be a Linear, a Conv1D, "
        "a MultiheadAttention or a stack of experts"
    )
