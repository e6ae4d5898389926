"""`dequantize` and `compare` on each scheme, as llm-compressor and ModelOpt write it."""

import pytest
import specified
import torch
from checkpoints import (
    FP8,
    assert_same_tensors,
    normal,
    read_tensors,
    report,
    restored,
    run,
    write_model,
)
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from formats import decoded

WEIGHT = normal(128, 256)


def in_layer(tensors):
    return {f"fc.{name}": tensor.contiguous() for name, tensor in tensors.items()}


def compressed(preset, stored_as, **changes):
    """llm-compressor finds the scales, and has compressed-tensors store them."""
    scheme = preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = arguments = scheme.weights.model_copy(update=changes)
    blocks = WEIGHT.view(1, 2, -1) if arguments.block_structure else None
    groups = WEIGHT.view(128, -1, arguments.group_size or 256) if blocks is None else blocks
    state = {"weight": WEIGHT}
    if arguments.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(WEIGHT.min(), WEIGHT.max())
    state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
        groups.amin(-1), groups.amax(-1), arguments, state.get("weight_global_scale")
    )
    compressor = BaseCompressor.get_value_from_registry(stored_as)
    stored = compressor.compress(state, scheme)
    return stored, compressor.decompress(stored, scheme)["weight"]


@pytest.mark.parametrize(
    ("preset", "stored_as", "changes"),
    [
        ("FP8_BLOCK", "float-quantized", {}),
        ("FP8_DYNAMIC", "float-quantized", {}),
        ("W8A8", "int-quantized", {}),
        ("W8A16", "pack-quantized", {}),
        ("W4A16", "pack-quantized", {}),
        ("W4A16", "pack-quantized", {"group_size": 32}),
        ("W4A16", "pack-quantized", {"group_size": None, "strategy": "channel"}),
        ("NVFP4", "nvfp4-pack-quantized", {}),
        ("MXFP4", "mxfp4-pack-quantized", {}),
        ("MXFP8", "mxfp8-quantized", {}),
    ],
)
def test_llm_compressor(tmp_path, out, preset, stored_as, changes):
    stored, expected = compressed(preset, stored_as, **changes)
    extras = {"fc.input_global_scale": torch.ones(1), "attn.k_scale": torch.ones(1)}
    config = {"quantization_config": {"kv_cache_scheme": {"num_bits": 8}}}
    source = write_model(tmp_path / "source", in_layer(stored) | extras, config=config)
    run("dequantize", source, out)
    assert_same_tensors(read_tensors(out), {"fc.weight": expected.bfloat16()})
    original = write_model(tmp_path / "original", {"fc.weight": WEIGHT})
    assert 0 < report("compare", original, source)["relative_rms_error"] < 0.15


def modelopt(kind):
    """A layer's tensors, and its values."""
    if kind == "fp8":
        codes, scale = (WEIGHT * 50).to(FP8), torch.tensor(0.02)
        return {"weight": codes, "weight_scale": scale}, codes.float() * scale
    if kind == "int8":
        codes, scales = (WEIGHT * 25).to(torch.int8), normal(128, dtype=torch.float32)
        return {"weight": codes, "weight_scale": scales}, codes * scales[:, None]
    if kind == "int4":  # A byte has the codes of two rows.
        codes, scales = (WEIGHT * 3).clamp(-8, 7).to(torch.int8), normal(128, 2).float()
        pairs = (codes[0::2] & 15 | codes[1::2] << 4).view(torch.uint8)
        return {"weight": pairs, "weight_scale": scales}, restored(codes, scales, (1, 128))
    *codes, scales = specified.tensors_of("weight", WEIGHT, kind).values()
    tensors = {"weight": codes[0], "weight_scale": scales}
    if kind != "nvfp4":
        return tensors, decoded(codes[0], scales)
    tensors["weight_scale_2"] = torch.tensor(2.0**-9)
    return tensors, decoded(codes[0], scales.float() * tensors["weight_scale_2"])


@pytest.mark.parametrize("kind", ["fp8", "int8", "int4", "nvfp4", "mxfp4", "mxfp8"])
def test_modelopt(tmp_path, out, kind):
    stored, expected = modelopt(kind)
    stored |= {"input_scale": torch.tensor(1.0), "k_scale": torch.tensor(1.0)}
    source = write_model(tmp_path / "source", in_layer(stored))
    (source / "hf_quant_config.json").write_text("{}")  # vLLM would go by it.
    assert report("dequantize", source, out)["left_out"] == ["hf_quant_config.json"]
    assert_same_tensors(read_tensors(out), {"fc.weight": expected.bfloat16()})


@pytest.mark.parametrize(
    ("scheme", "changes", "code", "cause"),
    [
        ("int4", {"weight_g_idx": torch.zeros(256).int()}, 4, "its columns are reordered"),
        ("int4", {"weight_zero_point": torch.zeros(16, 2).int()}, 4, "it is asymmetric"),
        ("int8", {"weight_zero_point": torch.ones(128, 1).char()}, 4, "it is asymmetric"),
        ("fp8-row", {"pre_quant_scale": torch.ones(256)}, 4, "AWQ or SmoothQuant"),
        ("int4", {"weight_shape": torch.tensor([128, 512])}, 4, "not 128x512 codes of 4 or 8"),
        ("int4", {"weight_shape": None}, 3, 'no "weight_shape"'),
        ("int4", {"weight_scale": torch.ones(1)}, 3, "does not fit a weight of 128x256"),
        ("nvfp4", {"weight_global_scale": None}, 3, 'no "weight_global_scale"'),
        ("nvfp4", {"weight_global_scale": torch.zeros(1)}, 4, "not positive and finite"),
        ("mxfp4", {"weight_scale": torch.ones(128, 4).byte()}, 3, "in blocks of 1x32"),
        ("mxfp4", {"weight_scale": torch.full((128, 8), 255).byte()}, 4, "holds a NaN"),
        ("int8", {"weight_scale": torch.ones(128, 16).byte()}, 4, "unsupported dtype U8"),
        ("int8", {"weight_scale_2": torch.ones(1)}, 4, "not supported"),
    ],
)
def test_what_would_come_out_wrong_is_refused(tmp_path, out, refused, scheme, changes, code, cause):
    tensors = specified.tensors_of("weight", WEIGHT, scheme) | changes
    tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    refused(code, cause, "dequantize", write_model(tmp_path / "source", in_layer(tensors)), out)


def test_a_group_that_is_no_multiple_of_32_is_not_taken_for_another(tmp_path, out, refused):
    tensors = {"weight_packed": torch.ones(4, 25).int(), "weight_scale": torch.ones(4, 2)}
    source = write_model(
        tmp_path / "in", in_layer(tensors | {"weight_shape": torch.tensor([4, 200])})
    )
    refused(3, "does not fit a weight of 4x200", "dequantize", source, out)


def test_zero_points_of_zero_are_dropped_and_rotations_refused(tmp_path, out, refused):
    tensors = specified.tensors_of("weight", WEIGHT, "fp8-row")
    tensors = in_layer(tensors | {"weight_zero_point": torch.zeros(128, 1).to(FP8)})
    config = {"quantization_config": {"transform_config": {"config_groups": {}}}}
    refused(4, "rotated", "dequantize", write_model(tmp_path / "a", tensors, config=config), out)
    run("dequantize", write_model(tmp_path / "b", tensors), out)
    assert read_tensors(out).keys() == {"fc.weight"}
