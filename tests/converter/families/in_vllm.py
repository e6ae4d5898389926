"""vLLM's own models and loaders on a CPU. The choice of kernels and the processor are mocked."""

import contextlib
import functools
import importlib
import os
import pkgutil
import re
import tempfile
import types
from dataclasses import dataclass
from unittest import mock

os.environ |= {"VLLM_TARGET_DEVICE": "cpu", "VLLM_LOGGING_LEVEL": "CRITICAL"}
os.environ["VLLM_CACHE_ROOT"] = os.path.join(tempfile.gettempdir(), "halquant-vllm")

import torch
from checkpoints import FP8
from formats import decoded
from names import is_matrix
from safetensors.torch import load_file
from specimens import misread
from vllm import distributed
from vllm.config import CompilationConfig, ModelConfig, VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.attention import mla_attention
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.layers.quantization import compressed_tensors, fp8, mxfp4
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.model_executor.models.transformers.multimodal import MultiModalProcessingInfo
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype

ALL_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
ANYTHING = mock.MagicMock(__name__="AnyKernel")
FIRST_TAG = 0x3000  # as the bits of a bf16


def implements(model_class):
    return model_class.__name__ in registry.ModelRegistry.get_supported_archs()


def may_serve(model_class):
    """With a model of its own, or with the one in transformers."""
    generates = model_class.__name__.endswith(("ForCausalLM", "ForConditionalGeneration"))
    return generates or implements(model_class)


def any_attention(*arguments, use_sparse=False, choose=mla_attention.get_attn_backend, **options):
    """A CPU has no sparse attention, and no attention is run here."""
    backend = choose(*arguments, **options)
    implementation = mock.Mock(return_value=mock.Mock(dcp_world_size=1))
    sparse = type("Sparse", (backend,), {"get_impl_cls": staticmethod(lambda: implementation)})
    return sparse if use_sparse else backend


def kernel_choices():
    """Patches for each function with which a quantization method picks its kernels."""
    package = compressed_tensors
    inner = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    names = [found.name for found in inner if "flydsl" not in found.name]  # That one needs ROCm.
    for module in [fp8, mxfp4, *map(importlib.import_module, names)]:
        for name in list(vars(module)):
            if re.fullmatch(r"select_\w+_moe_backend", name):
                yield mock.patch.object(module, name, lambda *_, **__: (ANYTHING, ANYTHING))
            elif re.fullmatch(r"(init|choose)_\w+_linear_kernel", name):
                yield mock.patch.object(module, name, lambda *_, **__: ANYTHING)


@functools.cache
def start():
    processor = types.SimpleNamespace(image_processor=None)
    for patch in [
        mock.patch.object(mla_attention, "get_attn_backend", any_attention),
        mock.patch.object(MultiModalProcessingInfo, "get_hf_processor", return_value=processor),
        mock.patch.object(registry, "_run_in_subprocess", lambda function: function()),
        mock.patch.object(torch.ops, "_C", mock.Mock()),
        mock.patch.object(type(current_platform), "check_and_update_config"),
        mock.patch.object(fp8, "expose_input_quant_key"),
        *kernel_choices(),
    ]:
        patch.start()
    with set_current_vllm_config(VllmConfig()), tempfile.TemporaryDirectory() as folder:
        distributed.init_distributed_environment(1, 0, f"file://{folder}/store", 0, "gloo")
        distributed.initialize_model_parallel(1, 1)


@contextlib.contextmanager
def empty_model(folder, **overrides):
    """Its weights are zero, and its scales NaN."""
    start()
    model_config = ModelConfig(
        str(folder), dtype="bfloat16", skip_tokenizer_init=True, enforce_eager=True,
        hf_overrides=overrides,
    )  # fmt: skip
    config = VllmConfig(model_config=model_config, compilation_config=CompilationConfig(mode=0))
    with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16), torch.no_grad():
        model = initialize_model(config)
        for name, parameter in model.named_parameters():
            is_scale = re.search("weight(_global)?_scale(_inv)?$", name)
            parameter.data.fill_(torch.nan if is_scale and parameter.is_floating_point() else 0)
        yield model


def parameters(folder):
    with empty_model(folder) as model:
        model.load_weights(iter(load_file(folder / "model.safetensors").items()))
    return {name: value.data for name, value in model.named_parameters()}


def check(reference, folder):
    """The parameters that differ from `reference`, or have a scale that nothing wrote."""
    loaded = parameters(folder)
    unwritten = [k for k, v in loaded.items() if k.endswith("_scale_inv") and v.isnan().any()]
    unexpected = [k for k, v in loaded.items() if v.dtype == FP8 and k not in reference]
    return misread(reference, loaded) + unwritten + unexpected


def with_values(loaded):
    """With each weight of compressed-tensors or gpt-oss as the values that it stands for."""
    result = dict(loaded)
    for name in [k.removesuffix("_scale") for k in loaded if k.endswith("weight_scale")]:
        codes, scales = loaded.get(f"{name}_packed", loaded.get(name)), loaded[f"{name}_scale"]
        shared = loaded.get(f"{name}_global_scale")
        if shared is not None:  # One for each part of a joined layer, of which only one is used.
            shared = shared.reshape(*codes.shape[:-2], 1, -1)
            agree = (shared == shared[..., :1]).all()
            shared = shared[..., :1] if agree else torch.nan
        result[name] = decoded(codes, scales, shared)
    return result


def check_values(reference, folder, tolerance):
    """The parameters that differ from `reference`, or are quantized though it lacks them."""
    loaded = with_values(parameters(folder))
    unwritten = [k for k, v in loaded.items() if k.endswith("weight") and k not in reference]
    return misread(reference, loaded, tolerance) + unwritten


@dataclass
class Layer:
    """A module that vLLM makes FP8 unless `ignored_layers` has its name."""

    name: str
    parameters: list[str]
    stored: set[str]
    parts: list[int]


def survey(folder):
    """Loads each stored matrix as a constant of its own, and sees where they end up.

    Gives the layers, all stored matrices that vLLM reads, and its renaming of a skip list.
    """
    asked, mappers = [], []

    def record(_, layer, prefix):
        if isinstance(layer, LinearBase):
            asked.append((layer, prefix))
            return UnquantizedLinearMethod()
        if isinstance(layer, fp8.RoutedExperts):
            asked.append((layer, prefix))
            return fp8.UnquantizedFusedMoEMethod(layer.moe_config)
        return None

    tensors = load_file(folder / "model.safetensors")
    matrices = [k for k, v in tensors.items() if is_matrix(v) and v.is_floating_point()]
    for tag, name in enumerate(matrices, FIRST_TAG):
        tensors[name] = torch.full_like(tensors[name], tag, dtype=torch.int16).view(torch.bfloat16)
    with (
        mock.patch.object(fp8.Fp8Config, "get_quant_method", record),
        mock.patch.object(fp8.Fp8Config, "apply_vllm_mapper", lambda _, m: mappers.append(m)),
        empty_model(folder, quantization_config=ALL_FP8) as model,
    ):
        model.load_weights(iter(tensors.items()))

    def stored_in(module):
        values = [p.data for p in module.parameters() if is_matrix(p)]
        bits = [v.bfloat16().view(torch.int16).unique_consecutive() for v in values]
        tags = {tag - FIRST_TAG for found in bits for tag in found.tolist()}
        return {matrices[tag] for tag in tags if 0 <= tag < len(matrices)}

    def renamed(entry):
        entries = [entry]
        for mapper in mappers:
            entries = mapper.apply_list(entries)
        return entries

    names = {id(value): name for name, value in model.named_parameters()}
    modules = set(model.modules())
    layers = [
        Layer(
            prefix,
            [names[id(value)] for value in module.parameters() if id(value) in names],
            stored_in(module),
            list(getattr(module, "output_sizes", [])),
        )
        for module, prefix in asked
        if module in modules  # A subclass may build its layers a second time.
    ]
    return layers, stored_in(model), renamed
