"""How far one language model's predictions are from another's."""

import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from tqdm import tqdm
from transformers.utils import quantization_config

from halquant._command.failure import Failure, cause_of

DEQUANTIZING: dict[str, Any] = {
    "compressed-tensors": quantization_config.CompressedTensorsConfig,
    "fp8": quantization_config.FineGrainedFP8Config,
    "mxfp4": quantization_config.Mxfp4Config,
}
# No rounding changes a matrix's norm by such a factor, and a scale that is dropped does.
MOST_GROWTH = 10
POSITIONS_AT_ONCE = 64  # Their probabilities, in float64, are as large as the vocabulary.


@dataclass
class Scores:
    perplexity: float
    kl_divergence: float
    top_token_agreement: float


@dataclass
class Evaluation:
    tokens: int
    context: int
    perplexity_of_a: float
    weights: Scores
    with_activations: Scores | None = None


def does_not_load(folder: Path, cause: str) -> Failure:
    return Failure(f"{folder}: does not load in transformers: {cause}")


def quantization_of(folder: Path) -> dict[str, Any]:
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        raise does_not_load(folder, cause_of(error)) from error
    return getattr(config, "quantization_config", None) or {}


def rounds_activations(folder: Path) -> bool:
    """As transformers can on any device."""
    quantization = quantization_of(folder)
    groups = quantization.get("config_groups", {}).values()
    is_emulated = quantization.get("quant_method") == "compressed-tensors"
    return is_emulated and any(group.get("input_activations") for group in groups)


def load(folder: Path, *, dequantize: bool = True) -> Any:
    options = {}
    if dequantize and (kind := DEQUANTIZING.get(quantization_of(folder).get("quant_method", ""))):
        options["quantization_config"] = kind(dequantize=True)
    try:
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype="auto",
            device_map="auto" if torch.cuda.is_available() else None,
            trust_remote_code=False,
            output_loading_info=True,
            **options,
        )
    except Exception as error:
        raise does_not_load(folder, cause_of(error)) from error
    model, info = loaded
    if missing := sorted(info["missing_keys"]):
        raise does_not_load(folder, f"{len(missing)} tensors would be random, such as {missing[0]}")
    return model


def check_scales_were_read(reference: Any, model: Any, folder: Path) -> None:
    theirs = dict(reference.named_parameters())
    for name, weight in model.named_parameters():
        if weight.ndim < 2 or name not in theirs or weight.is_meta or theirs[name].is_meta:
            continue
        ours, usual = (float(w.norm(dtype=torch.float32)) for w in (weight, theirs[name]))
        if ours > MOST_GROWTH * usual > 0:
            raise does_not_load(folder, f"{name} comes out {ours / usual:.0f} times too large")


def windows_of(folder: Path, text: str, tokens: int | None, context: int) -> list[torch.Tensor]:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        raise Failure(f"{folder}: its tokenizer does not load: {cause_of(error)}") from error
    ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"][:tokens]
    # A model that is trained with a first token predicts badly without it.
    first = [token for token in tokenizer("")["input_ids"][:1] if token == tokenizer.bos_token_id]
    step = context - len(first)
    windows = [torch.tensor(first + ids[at : at + step]) for at in range(0, len(ids), step)]
    windows = [window for window in windows if len(window) > 1]
    if not windows:
        raise Failure(f"the text has {len(ids)} tokens by the tokenizer of {folder}; 2 are needed")
    return windows


def logits_of(model: Any, window: torch.Tensor) -> torch.Tensor:
    try:
        output = model(window[None].to(model.device), use_cache=False)
    except Exception as error:
        raise Failure(f"{model.name_or_path}: does not run: {cause_of(error)}") from error
    logits: torch.Tensor = output.logits[0, :-1]
    if logits.isnan().any():
        raise Failure(f"{model.name_or_path}: gives NaN in transformers")
    return logits


def sums_over(a: torch.Tensor, b: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """A's loss, B's loss, the divergence, and the count of equal top tokens."""
    a, b = a.double().log_softmax(-1), b.to(a.device).double().log_softmax(-1)
    losses = [-side.gather(-1, targets.to(a.device)[:, None]).sum() for side in (a, b)]
    divergence = torch.where(a.isfinite(), a.exp() * (a - b), 0).sum()
    return torch.stack([*losses, divergence, (a.argmax(-1) == b.argmax(-1)).sum()]).cpu()


def measure(a: Any, b: Any, windows: list[torch.Tensor], label: str) -> tuple[float, Scores]:
    count = sum(len(window) - 1 for window in windows)
    sums = torch.zeros(4, dtype=torch.float64)
    pause = 0.1 if os.isatty(2) else 10
    with tqdm(
        desc=label, total=count, unit=" tokens", file=sys.__stderr__, mininterval=pause
    ) as bar:
        for window in windows:
            sides = logits_of(a, window), logits_of(b, window), window[1:]
            if len(sizes := {side.shape[-1] for side in sides[:2]}) > 1:
                raise Failure(f"the vocabularies differ: they have {sorted(sizes)} tokens")
            for parts in zip(*(side.split(POSITIONS_AT_ONCE) for side in sides), strict=True):
                sums += sums_over(*parts)
            bar.update(len(window) - 1)
    means = sums / count
    (of_a, of_b), (divergence, agreement) = means[:2].exp().tolist(), means[2:].tolist()
    return of_a, Scores(of_b, divergence, agreement)


@torch.no_grad()
def evaluate(a: Path, b: Path, text: str, tokens: int | None, context: int) -> Evaluation:
    transformers.logging.set_verbosity_error()
    warnings.filterwarnings("ignore", "You passed `quantization_config`")
    reference = load(a)
    longest = getattr(reference.config.get_text_config(), "max_position_embeddings", None)
    context = min(context, longest or context)
    windows = windows_of(a, text, tokens, context)
    model = load(b)
    if quantization_of(b):
        check_scales_were_read(reference, model, b)
    count = sum(len(window) - 1 for window in windows)
    result = Evaluation(count, context, *measure(reference, model, windows, "Evaluating"))
    if rounds_activations(b):
        del model  # Before the next one is loaded.
        model = load(b, dequantize=False)
        _, result.with_activations = measure(reference, model, windows, "With activations")
    return result
