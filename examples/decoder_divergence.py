"""Prints, as Markdown, how far FP8 moves the predictions of `decoder.py` on a real model.

It runs on the CPU, where the scaled products are emulated. Needs `transformers`.
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import torch
from decoder import Decoder, PlainFP8, from_transformers
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer


class Scores(NamedTuple):
    """Means over all positions."""

    divergence: float  # KL(bf16 || this) of the next token, in nats.
    agreement: float  # How often the likeliest token is bf16's.
    loss: float


def load_passages(options: argparse.Namespace) -> Tensor:
    """Evenly spread over the text. Each has one token more, which its last position predicts."""
    text = options.text.read_text() if options.text else "\n".join(topics.values())
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    spacing = len(tokens) // options.passages
    if spacing <= options.length:
        wanted = options.passages * (options.length + 1)
        raise ValueError(f"the text has {len(tokens)} tokens; this run needs {wanted}")
    return tokens.unfold(0, options.length + 1, spacing)[: options.passages]


def logits_of(decoder: Decoder, tokens: Tensor) -> Tensor:
    return decoder.logits(decoder.prefill(tokens, decoder.new_caches(*tokens.shape)))


@torch.no_grad()
def compare(model: Any, passages: Tensor) -> dict[str, Scores]:
    bf16 = from_transformers(model)
    fused = bf16.in_fp8()
    decoders = [bf16, replace(fused, recipe=PlainFP8()), fused]
    sums: dict[str, Tensor] = {}
    for passage in passages:
        tokens, targets = passage[None, :-1], passage[1:]
        # Another order of roundings in bf16 shows what a divergence of nothing looks like.
        logits = {"bf16, transformers": model(tokens, use_cache=False).logits}
        logits |= {decoder.recipe.name: logits_of(decoder, tokens) for decoder in decoders}
        log_p = logits[bf16.recipe.name][0].float().log_softmax(-1)
        for name, values in logits.items():
            log_q = values[0].float().log_softmax(-1)
            divergence = (log_p.exp() * (log_p - log_q)).sum(-1).mean()
            agreement = (log_p.argmax(-1) == log_q.argmax(-1)).float().mean()
            loss = torch.nn.functional.nll_loss(log_q, targets)
            sums[name] = sums.get(name, 0) + torch.stack([divergence, agreement, loss])
    return {name: Scores(*(total / len(passages)).tolist()) for name, total in sums.items()}


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="by default Python's own language reference")
    parser.add_argument("--passages", type=positive, default=16)
    parser.add_argument("--length", type=positive, default=512, help="of a passage, in tokens")
    options = parser.parse_args(arguments)

    passages = load_passages(options)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    print("| decoder | KL divergence from bf16 | same likeliest token | perplexity |")
    print("|---|---|---|---|")
    for name, (divergence, agreement, loss) in compare(model, passages).items():
        print(f"| {name} | {divergence:.4f} | {agreement:.1%} | {math.exp(loss):.2f} |")


if __name__ == "__main__":
    main()
