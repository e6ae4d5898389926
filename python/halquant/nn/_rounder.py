"""What every quantizer does: it knows its scheme and its weight's shape, and saves the scheme."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Parameter

from halquant.nn._callers import asker
from halquant.nn._layouts import Layout
from halquant.nn._schemes import decode, encode
from halquant.nn._sharded import from_shard, is_distributed, whole


class Rounder(torch.nn.Module):
    scheme: Any
    settings: Tensor

    def __init__(self, scheme: Any, layout: Layout, weight: Any) -> None:
        super().__init__()
        if weight.dtype not in (torch.float32, torch.bfloat16, torch.float16):
            raise TypeError(f"weight is {weight.dtype}; it must be float32, bfloat16 or float16")
        self.scheme, self.layout = scheme, layout
        self._shards = (weight.device_mesh, weight.placements) if is_distributed(weight) else None

    def round(self, weight: Any) -> Tensor:
        rounded: Tensor = self(weight)
        return rounded

    def forward(self, weight: Tensor) -> Tensor:
        if self._shards is not None and not is_distributed(weight):
            if weight.shape != self.layout.shape:  # transformers computes with bare shards.
                rounded: Any = self.forward(from_shard(weight, *self._shards, self.layout.shape))
                shard: Tensor = rounded.to_local()
                return shard
            raise RuntimeError("this layer was swapped after fully_shard; swap it before")
        self._check_shape(weight)
        return self._round_checked(weight)

    def _round_checked(self, weight: Any) -> Tensor:
        raise NotImplementedError

    def _check_shape(self, weight: Tensor) -> None:
        if weight.shape != self.layout.shape:
            raise ValueError(
                f"weight has shape {list(weight.shape)}, but the layer was swapped with "
                f"{list(self.layout.shape)}; resize it before the swap"
            )

    def is_ready_for(self, weight: Tensor) -> bool:
        return True

    def fit(self, weight: Tensor) -> None:
        self._check_shape(weight)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def keeping_dtype(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return result if result.dtype == tensor.dtype else tensor.to(result.device)

        was_meta = self.settings.is_meta
        super()._apply(keeping_dtype, recurse)  # type: ignore[no-untyped-call]
        if was_meta and not self.settings.is_meta:  # to_empty() leaves plausible garbage.
            self._clear()
        return self

    def _clear(self) -> None:
        self.settings = encode(self.scheme, self.settings.device)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        errors = rest[-1]
        settings = state_dict.get(prefix + "settings")
        if settings is not None and not settings.is_meta:
            saved, own = decode(whole(settings)), decode(encode(self.scheme, torch.device("cpu")))
            if saved != own:
                errors.append(f"{prefix[:-1]} was saved with {saved}; the layer has {self.scheme}")
                return
        for name, tensor in [*self._parameters.items(), *self._buffers.items()]:
            if tensor is not None and prefix + name in state_dict:  # assign=True keeps any dtype.
                state_dict[prefix + name] = state_dict[prefix + name].to(tensor.dtype)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    # RowwiseParallel shards the `weight` of every module within a layer. It gets one to throw away.
    def __getattr__(self, name: str) -> Any:
        if name == "weight" and asker().startswith("torch.distributed.tensor.parallel."):
            return torch.zeros(1, 1, device=self.settings.device)
        return super().__getattr__(name)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        if name != "weight":
            super().register_parameter(name, param)

    def extra_repr(self) -> str:
        return repr(self.scheme)
