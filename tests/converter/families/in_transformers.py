"""transformers' two ways to load a quantized model: to dequantize it, and to keep its codes."""

import contextlib
import io
import os
from dataclasses import dataclass
from types import MethodType
from unittest import mock

import torch
import transformers
from checkpoints import FP8, read_json, relative_error, restored
from specimens import TOLERANCE, Misread, misread
from tiny_configs import auto_classes
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.integrations import finegrained_fp8
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.base import SequentialLlama4TextExperts
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module

os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
transformers.logging.set_verbosity(transformers.logging.CRITICAL)
transformers.logging.disable_progress_bar()

DEQUANTIZING = {
    "compressed-tensors": transformers.CompressedTensorsConfig,
    "mxfp4": transformers.Mxfp4Config,
}


@dataclass
class Loaded:
    parameters: dict[str, torch.Tensor]
    made_up: set[str]  # The checkpoint has none, so they are random.
    output: torch.Tensor | Exception | None

    @property
    def is_whole(self):
        """But for a new head."""
        matrices = {name for name, value in self.parameters.items() if value.ndim > 1}
        return len(matrices & self.made_up) <= max(4, len(matrices) // 4)


def emulated_product(x, codes, scales, _block, bias=None, *_):
    return torch.nn.functional.linear(x.float(), restored(codes, scales), bias).to(x.dtype)


def emulated_grouped_product(x, codes, scales, _offsets, counts, *_):
    groups = zip(x.split(counts.tolist()), codes, scales, strict=True)
    return torch.cat([emulated_product(*group, None) for group in groups])


def sample_inputs(model):
    tokens = torch.arange(3, 11)[None]
    side = getattr(model.config, "image_size", None)
    noise = torch.Generator().manual_seed(0)
    inputs = {
        "input_ids": tokens,
        "input_values": torch.randn(1, 4000, generator=noise),
        "pixel_values": torch.randn(1, 3, side, side, generator=noise) if side in range(400) else 0,
    }
    name = model.main_input_name
    decoding = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    return {name: inputs[name], **decoding}


def first_output(model):
    products = {"fp8_linear": emulated_product, "fp8_grouped_matmul": emulated_grouped_product}
    try:
        with mock.patch.multiple(finegrained_fp8, **products), torch.no_grad():
            outputs = model(**sample_inputs(model))
        return next(value for value in outputs.values() if torch.is_tensor(value)).float()
    except Exception as error:
        return error


def from_pretrained(loader, folder, **options):
    model_type = read_json(folder / "config.json")["model_type"]
    if loader.config_class.model_type != model_type:  # The auto class picks the text model out.
        function = auto_classes(model_type).get(loader, loader).from_pretrained
    else:  # A class's own version may not pass the loading info on.
        function = MethodType(transformers.PreTrainedModel.from_pretrained.__func__, loader)
    torch.manual_seed(0)
    model, info = function(
        folder, experts_implementation="eager", output_loading_info=True, **options
    )
    made_up = set(info["missing_keys"])
    made_up |= {k for k, source in model.all_tied_weights_keys.items() if source in made_up}
    return model, made_up


def load(loader, folder, *, as_on_gpu=False, run=False):
    on_gpu = mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment")
    with on_gpu if as_on_gpu else contextlib.nullcontext():
        model, made_up = from_pretrained(loader, folder, dtype=torch.float32)
    return Loaded(model.state_dict(), made_up, first_output(model) if run else None)


def load_in_bf16(loader, folder, *, dequantize=False, run=False):
    """Without `dequantize`, compressed-tensors decompresses a model when it first runs."""
    options = {}
    if dequantize:
        method = read_json(folder / "config.json")["quantization_config"]["quant_method"]
        options["quantization_config"] = DEQUANTIZING[method](dequantize=True)
    with contextlib.redirect_stderr(io.StringIO()):  # It is full of progress bars.
        model, made_up = from_pretrained(loader, folder, dtype=torch.bfloat16, **options)
        output = first_output(model) if run else None
        if hasattr(model, "ct_decompress_hook"):
            model.hf_quantizer.compressor.decompress_model(model)
    parameters = model.state_dict()
    for name, module in model.named_modules():
        if isinstance(module, SequentialLlama4TextExperts):
            parameters[f"{name}.down_proj"] = torch.stack([e.down_proj.weight.T for e in module])
            parameters[f"{name}.gate_up_proj"] = torch.stack(
                [torch.cat([e.gate_proj.weight, e.up_proj.weight]).T for e in module]
            )
    return Loaded(parameters, made_up, output)


def check_weights(reference, loaded, tolerance=TOLERANCE):
    expected = {k: v for k, v in reference.parameters.items() if k not in reference.made_up}
    wrong = misread(expected, loaded.parameters, tolerance)
    wrong += [k for k in reference.made_up if loaded.parameters[k].dtype == FP8]
    wrong += loaded.made_up - reference.made_up
    if wrong:
        raise Misread(f"{len(wrong)} weights, such as {wrong[0]}")


def check_output(dequantized, loaded):
    """Both have the same weights, so only a layer that is used in another way makes them differ."""
    if not torch.is_tensor(dequantized.output) or not dequantized.output.isfinite().all():
        return
    if isinstance(loaded.output, Exception):
        raise loaded.output
    if relative_error(dequantized.output, loaded.output) > 0.01:
        raise Misread("the output")


@dataclass
class Destination:
    """Where a stored matrix ends up in a model."""

    modules: set[str]  # those that are quantized unless the config names them
    reason: str | None  # why it cannot be FP8
    parts: int = 1


def is_replaced(name, module):
    grouped = isinstance(module, torch.nn.Linear) and "GroupedLinear" in type(module).__name__
    return name.endswith(".experts") or type(module) is torch.nn.Linear or grouped


def replaced_modules(model):
    modules = model.named_modules(remove_duplicate=False)
    return {name for name, module in modules if is_replaced(name, module)}


def quantizable_modules(model):
    """compressed-tensors also takes the subclasses of Linear."""
    modules = model.named_modules(remove_duplicate=False)
    return replaced_modules(model) | {k for k, v in modules if isinstance(v, torch.nn.Linear)}


def survey(model, names):
    """The destination of each of these stored names that the model reads."""
    state, replaced = model.state_dict(), replaced_modules(model)
    quantizable = quantizable_modules(model)
    conversions = get_model_conversion_mapping(model)
    renamings = [c for c in conversions if isinstance(c, WeightRenaming)]
    converters = [c for c in conversions if isinstance(c, WeightConverter)]
    tied = {name for pair in model.all_tied_weights_keys.items() for name in pair}
    in_float32 = list(model._keep_in_fp32_modules or [])

    def becomes_fp8(layer):
        return layer in replaced and should_convert_module(layer, in_float32)

    def targets_of(name):
        prefix = model.base_model_prefix
        target, source = rename_source_key(name, renamings, converters, prefix, state)
        if target not in state:
            target, source = rename_source_key(name, [], [], prefix, state)
        parts = next((c.target_patterns for c in converters if source in c.source_patterns), [""])
        return [key for part in parts if (key := target.replace(parts[0], part)) in state]

    def destination(targets):
        layers = [target.rpartition(".")[0] for target in targets]
        around = {f"{name.partition('.experts.')[0]}.experts" for name in layers} - set(layers)
        around = {name for name in around if name in replaced and layers[0].startswith(name)}
        module, reason = model.get_submodule(layers[0]), None
        if isinstance(module, torch.nn.Embedding):
            reason = "embedding"
        elif isinstance(module, Conv1D):
            reason = "conv1d"
        elif around or tied & {*targets} or not all(map(becomes_fp8, layers)):
            reason = "loader_keeps"
        return Destination(quantizable & {*layers} | around, reason, len(targets))

    return {name: destination(targets) for name in names if (targets := targets_of(name))}
