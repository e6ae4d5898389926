"""The tensors that each scheme must write, from one call to the Python package."""

import torch

import halquant


def tensors_of(name, weight, scheme, *, group=128, joined=None):
    """`joined` are the weights that share NVFP4's global scale."""
    weight = weight.contiguous()
    if scheme == "fp8-block":
        codes, scales = halquant.quantize(weight, "e4m3", (128, 128), "multiply")
        return {name: codes, f"{name}_scale_inv": scales}
    if scheme in ("fp8-row", "int8"):
        codes, scales = halquant.quantize(weight, "int8" if scheme == "int8" else "e4m3")
        return {name: codes, f"{name}_scale": scales[:, None]}
    if scheme == "int4":
        codes, scales = halquant.quantize(weight, "int4", (1, group))
        tensors = {"packed": codes.view(torch.int32), "shape": torch.tensor(weight.shape)}
    elif scheme == "nvfp4":
        shared = halquant.global_scale(torch.cat([w.flatten() for w in joined or [weight]])[None])
        codes, scales = halquant.quantize(weight, scheme, global_scale=shared)
        tensors = {"packed": codes.view(torch.uint8), "global_scale": shared.reshape(1)}
    else:
        codes, scales = halquant.quantize(weight, scheme)
        scales = scales.view(torch.uint8)
        if scheme == "mxfp8":
            return {name: codes, f"{name}_scale": scales}
        tensors = {"packed": codes.view(torch.uint8)}
    return {f"{name}_{leaf}": tensor for leaf, tensor in (tensors | {"scale": scales}).items()}


def model_of(weights, scheme, **options):
    """For a Llama's names. q, k and v are joined, and so are gate and up."""

    def module(name):
        for leaf in ("k_proj", "v_proj"):
            name = name.replace(leaf, "q_proj")
        return name.replace("up_proj", "gate_proj")

    tensors = {}
    for name, weight in weights.items():
        if not name.endswith("_proj.weight"):
            tensors[name] = weight
            continue
        joined = [other for key, other in weights.items() if module(key) == module(name)]
        tensors |= tensors_of(name, weight, scheme, joined=joined, **options)
    return tensors
