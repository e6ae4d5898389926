"""Tells the code that manages parameters from the code that computes with them.

Both ask a layer for `weight`. The first kind stores, shards or replaces what it gets, so it must
get the parameter. PyTorch gives it no other way to ask, which leaves only its name to go by.
"""

import sys
from types import FrameType
from typing import Any

MANAGERS = (
    "torch.nn.modules.module",
    "torch.distributed.",
    "torch._dynamo.",
    "torch._export.",
    "torch.export.",
    "torch.fx.",
    "accelerate.",
)
REPARAMETRIZERS = (
    "torch.nn.utils.parametrize",
    "torch.nn.utils.prune",
    "torch.nn.utils.spectral_norm",
    "torch.nn.utils.weight_norm",
)


def asker() -> str:
    """The module whose code made Python call the caller, also through a wrapper's `__getattr__`."""
    frame = sys._getframe(2)
    while frame.f_code.co_name == "__getattr__" and frame.f_back is not None:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def arguments_of_fully_shard() -> dict[str, Any] | None:
    """Those of the call that is under way, if there is one."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        is_of_fsdp = str(frame.f_globals.get("__name__")).startswith("torch.distributed.fsdp.")
        if is_of_fsdp and frame.f_code.co_name == "fully_shard":
            return dict(frame.f_locals)
        frame = frame.f_back
    return None


def is_in_peft_tuner() -> bool:
    """Whether one of peft's adapters is at work, and not merely running the model inside it."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "_call_impl":
        if str(frame.f_globals.get("__name__")).startswith("peft.tuners."):
            return True
        frame = frame.f_back
    return False
