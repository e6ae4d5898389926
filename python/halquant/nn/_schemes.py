"""The schemes: which weights share a scale, where the scale starts, and how they are rounded."""

import json
from dataclasses import KW_ONLY, asdict, dataclass

import torch
from torch import Tensor

from halquant._options import integer, real
from halquant._qat import (
    qat_asymmetric_per_group,
    qat_symmetric_per_channel,
    qat_symmetric_per_tensor,
)
from halquant.nn._converter_schemes import ConverterScheme, served_dtype

# The operators stop a scale's gradient at their `eps`, so they get one that is out of the way.
_NO_FLOOR = torch.finfo(torch.float32).tiny
_LEAST_FIT = 16 * _NO_FLOOR
# Covers the roundings between a fitted scale and the operator's test for clipping.
_MARGIN = 1 + 2**-21
ENCODED_BYTES = 128
_PLAIN_TYPES: dict[str, type] = {"clip_val": float, "name": str, "symmetric": bool}


@dataclass(frozen=True)
class _Levels:
    """Signed integers, times a scale."""

    bits: int = 8
    _: KW_ONLY
    eps: float = 1e-4

    def __post_init__(self) -> None:
        if not 2 <= integer("bits", self.bits) <= 8:
            raise ValueError(f"bits is {self.bits}; it must be from 2 to 8")
        if not real("eps", self.eps) > 0:
            raise ValueError(f"eps is {self.eps}; it must be positive")

    @property
    def half_levels(self) -> int:
        return 1 << (int(self.bits) - 1)

    @property
    def has_offset(self) -> bool:
        return False

    def step(self, scale: Tensor, dtype: torch.dtype) -> Tensor:
        """The scale that weights of this dtype are rounded with."""
        return scale

    def _usable(self, scale: Tensor, in_features: int) -> Tensor:
        """Zeros have no range to fit. They get room to grow to the weights of a new `Linear`."""
        for_zeros = max(in_features**-0.5 / self.half_levels, self.eps)
        return torch.where(scale == 0, for_zeros, scale.clamp(min=_LEAST_FIT))

    def fit(self, low: Tensor, high: Tensor, in_features: int) -> tuple[Tensor, Tensor | None]:
        """The finest scale that clips nothing from `low` to `high`."""
        scale = torch.maximum(high / (self.half_levels - 1), -low / self.half_levels)
        return self._usable(scale, in_features), None

    def round(self, rows: Tensor, scale: Tensor, offset: Tensor | None) -> Tensor:
        """Rounds a matrix whose rows fall into equal runs, one for each row of `scale`."""
        options = _NO_FLOOR, float(-self.half_levels), float(self.half_levels - 1)
        if len(scale) == 1:
            return qat_symmetric_per_tensor(rows, scale, *options)
        if len(scale) != len(rows):  # A stack. The kernel is faster on many rows than on long ones.
            scale = scale.expand(-1, len(rows) // len(scale)).reshape(-1, 1)
        return qat_symmetric_per_channel(rows, scale, *options)


@dataclass(frozen=True)
class PerTensor(_Levels):
    """Signed integers of `bits` bits, times one scale for each matrix."""

    def grid(self, out_features: int, in_features: int) -> tuple[int, int]:
        """How many scales a matrix has along each of its dimensions."""
        return 1, 1


@dataclass(frozen=True)
class PerChannel(_Levels):
    """Signed integers of `bits` bits, times a scale for each output feature."""

    def grid(self, out_features: int, in_features: int) -> tuple[int, int]:
        return out_features, 1


@dataclass(frozen=True)
class PerGroup(_Levels):
    """A scale for each `group_size` input features of an output.

    With `symmetric`, the levels are signed integers, and the scale is rounded to 16 bits as a
    checkpoint stores it. Without, it is LSQ+ with an offset too, which no loader reads.
    """

    bits: int = 4
    _: KW_ONLY
    group_size: int = 128
    clip_val: float = 0.99
    symmetric: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if integer("group_size", self.group_size) < 1:
            raise ValueError(f"group_size is {self.group_size}; it must be positive")
        if not real("clip_val", self.clip_val) > 0:
            raise ValueError(f"clip_val is {self.clip_val}; it must be positive")
        if not isinstance(self.symmetric, bool):
            raise TypeError(f"symmetric is {self.symmetric!r}; it must be True or False")
        if self.symmetric and self.clip_val != PerGroup.clip_val:
            raise ValueError("clip_val means nothing with symmetric=True")

    @property
    def has_offset(self) -> bool:
        return not self.symmetric

    def step(self, scale: Tensor, dtype: torch.dtype) -> Tensor:
        if not self.symmetric:
            return scale
        stored = torch.finfo(narrow := served_dtype(dtype))
        rounded = scale.detach().clamp(stored.tiny * stored.eps, stored.max).to(narrow).float()
        return rounded + (scale - scale.detach())  # A cast would narrow the gradient too.

    def grid(self, out_features: int, in_features: int) -> tuple[int, int]:
        if in_features % self.group_size != 0:
            raise ValueError(
                f"group_size is {self.group_size}; it must divide in_features, {in_features}"
            )
        return out_features, in_features // self.group_size

    def fit(self, low: Tensor, high: Tensor, in_features: int) -> tuple[Tensor, Tensor | None]:
        if self.symmetric:
            return super().fit(low, high, in_features)
        offset = high / 2 + low / 2
        # Measured from the offset as it was rounded, which is what the operator subtracts.
        radius = torch.maximum(high - offset, offset - low)
        reach = min(self.half_levels - 0.5, self.half_levels * self.clip_val)
        is_flat = low == high
        scale = torch.where(is_flat, high.abs(), radius) * (_MARGIN / reach)
        scale = self._usable(scale, in_features)
        # The offset lies between two levels. Equal weights, zeros above all, belong on one.
        return scale, torch.where(is_flat, offset - scale / 2, offset)

    def round(self, rows: Tensor, scale: Tensor, offset: Tensor | None) -> Tensor:
        if offset is None:
            groups = rows.reshape(len(scale), -1)
            return super().round(groups, self.step(scale, rows.dtype), None).reshape(rows.shape)
        # A shard may hold only a part of each group. Under jit.trace, sizes are tensors.
        group_size = int(rows.numel()) // len(scale)
        return qat_asymmetric_per_group(
            rows, scale, offset, group_size, self.bits, _NO_FLOOR, self.clip_val
        )


Scheme = PerTensor | PerChannel | PerGroup
_BY_NAME: dict[str, type[Scheme | ConverterScheme]] = {
    kind.__name__: kind for kind in (PerTensor, PerChannel, PerGroup, ConverterScheme)
}


def as_scheme(scheme: object, group_size: int | None = None) -> Scheme | ConverterScheme:
    if isinstance(scheme, str):
        return ConverterScheme(scheme, group_size)
    if not isinstance(scheme, Scheme | ConverterScheme):
        raise TypeError(
            f"scheme is {scheme!r}; it must be a PerTensor, PerChannel or PerGroup, or the name of "
            "one of the converter's schemes"
        )
    if group_size is not None:
        raise ValueError("group_size goes with a scheme's name; PerGroup takes its own")
    return scheme


def encode(scheme: Scheme | ConverterScheme, device: torch.device) -> Tensor:
    """What decides the rounding, as JSON in bytes: a checkpoint holds only tensors.

    The size is fixed for the loaders that read into the tensors of the present model. The bytes are
    floats, since integers would not survive the averaging of a model's states.
    """
    name = next(name for name, kind in _BY_NAME.items() if isinstance(scheme, kind))
    fields = {
        field: _PLAIN_TYPES.get(field, int)(value)
        for field, value in asdict(scheme).items()
        if field != "eps" and value
    }
    text = json.dumps({"scheme": name, **fields}).ljust(ENCODED_BYTES)
    return torch.tensor(list(text.encode()), dtype=torch.float32, device=device)


def decode(encoded: Tensor) -> Scheme | ConverterScheme:
    text = bytes(encoded.round().to(torch.uint8).flatten().tolist())
    try:
        fields = json.loads(text)
        return _BY_NAME[fields.pop("scheme")](**fields)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError(f"{text.strip()!r} describes no scheme of this version") from None
