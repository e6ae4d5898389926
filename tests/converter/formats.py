"""What the stored tensors of each scheme stand for, worked out in PyTorch alone."""

import torch

SCHEMES = ("fp8-block", "fp8-row", "int8", "int4", "nvfp4", "mxfp4", "mxfp8")
COMPRESSED = SCHEMES[1:]  # in the format of compressed-tensors
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def nibbles(packed):
    data = packed.contiguous().view(torch.uint8)
    return torch.stack([data & 15, data >> 4], -1).flatten(-2).long()


def decoded(codes, scales, global_scale=None):
    """code * scale in f32. The dtypes tell the format, and the shapes the block."""
    if codes.dtype == torch.int32:
        values = nibbles(codes) - 8.0
    elif codes.dtype == torch.uint8:
        values = torch.cat([E2M1, -E2M1])[nibbles(codes)]
    else:
        values = codes.float()
    scales = torch.exp2(scales - 127.0) if scales.dtype == torch.uint8 else scales.float()
    if global_scale is not None:
        scales = scales / global_scale
    for axis in (-2, -1):
        scales = scales.repeat_interleave(values.shape[axis] // scales.shape[axis], axis)
    return values * scales


def weight_in(tensors, name):
    """The values of the weight `name`, however it is stored."""
    if f"{name}_blocks" in tensors:
        return decoded(tensors[f"{name}_blocks"].flatten(-2), tensors[f"{name}_scales"]).mT
    codes = tensors.get(f"{name}_packed", tensors.get(name))
    scales = tensors.get(f"{name}_scale", tensors.get(f"{name}_scale_inv"))
    return codes if scales is None else decoded(codes, scales, tensors.get(f"{name}_global_scale"))


def tolerance_of(scheme):
    """Well above the scheme's relative error, and below that of a misplaced scale."""
    return 0.2 if scheme.endswith("4") else 0.05
