"""Learned scales and their codes, in compressed-tensors' format `pack-quantized`."""

import copy
from typing import Any

import torch
from torch import Tensor

from halquant.nn._converter_schemes import INT4_GROUPS, ConverterScheme, served_dtype
from halquant.nn._quantizer import Quantizer
from halquant.nn._schemes import PerGroup, Scheme
from halquant.nn._stored import StoredModel


def stand_in(scheme: Scheme) -> ConverterScheme:
    """The converter's scheme that has the same tensors, and that loaders treat alike."""
    if not isinstance(scheme, PerGroup):
        return ConverterScheme("int4", min(INT4_GROUPS))
    group = min(INT4_GROUPS, key=lambda size: abs(size - scheme.group_size))
    if scheme.has_offset or group != scheme.group_size:
        what = "float offsets" if scheme.has_offset else f"groups of {scheme.group_size}"
        raise ValueError(
            f"no loader reads {what}; the nearest scheme that exports is "
            f"PerGroup({scheme.bits}, group_size={group}, symmetric=True)"
        )
    return ConverterScheme("int4", group)


def check_not_stacked(report: Any) -> None:
    for tensor in report["tensors"]:
        if tensor["action"] == "converted" and len(tensor["shape"]) > 2:
            raise ValueError(
                f"{tensor['name']} stores its experts stacked, and no loader reads learned scales "
                'for those; the nearest schemes that export are "int4" and "fp8-row"'
            )


def _stored_bits(scheme: Scheme) -> int:
    return 4 if scheme.bits <= 4 else 8


def codes_and_scales(quantizer: Quantizer, weight: Tensor) -> list[Tensor]:
    """Both lie as the weight does, with the scales' inputs counted in groups."""
    layout, scheme = quantizer.layout, quantizer.scheme
    steps = scheme.step(quantizer.levels()[0], weight.dtype)
    rows = layout.to_rows(weight)
    codes = (rows.reshape(len(steps), -1).float() / steps).round()
    if codes.isnan().any() or not weight.isfinite().all():
        raise ValueError("a weight or a scale is a NaN or an infinity")
    codes = codes.clamp(-scheme.half_levels, scheme.half_levels - 1).to(torch.int8)
    scales = steps.view(quantizer.grid).expand(-1, layout.out_features, -1)
    scales = scales.mT if layout.is_transposed else scales
    if isinstance(scheme, PerGroup):
        scales = scales.to(served_dtype(weight.dtype))
    return [layout.from_rows(codes.view(rows.shape)), scales if weight.dim() == 3 else scales[0]]


def packed(
    stored: StoredModel, parts: dict[str, list[Tensor]], scheme: Scheme
) -> dict[str, Tensor]:
    """All of the checkpoint's tensors. Codes and scales take the same way to their stored names."""
    tensors = stored.as_stored({name: part[0] for name, part in parts.items()})
    scales = stored.as_stored({name: part[1] for name, part in parts.items() if len(part) > 1})
    for name, scale in scales.items():
        codes = tensors.pop(name).contiguous()
        excess = codes.view(torch.uint8) + (1 << _stored_bits(scheme) - 1)
        if _stored_bits(scheme) == 4:
            excess = excess[:, 0::2] | excess[:, 1::2] << 4
        tensors[f"{name}_packed"] = excess.contiguous().view(torch.int32)
        tensors[f"{name}_scale"] = scale.contiguous()
        tensors[f"{name}_shape"] = torch.tensor(codes.shape)
    return tensors


def config_for(scheme: Scheme, report: Any) -> Any:
    """The stand-in's, which has the list of kept layers."""
    config = copy.deepcopy(report["quantization_config"])
    weights = config["config_groups"]["group_0"]["weights"]
    weights["num_bits"] = _stored_bits(scheme)
    if not isinstance(scheme, PerGroup):
        weights["strategy"] = "channel"
        del weights["group_size"]
    return config
