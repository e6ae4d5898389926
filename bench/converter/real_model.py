"""Converts a published sequence-to-sequence model, and measures the change in its outputs."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

BUILD = Path(__file__).resolve().parents[2] / "build"
TASKS = [
    "Translate to German: {}",
    "Translate to French: {}",
    "Write a question about this: {}",
    "Is this good or bad news? {}",
]
SENTENCES = [
    "The bridge will stay closed until the repairs are finished.",
    "My sister found a job in a small bakery near the station.",
    "Heavy rain destroyed most of this year's harvest.",
    "The library now opens on Sundays, too.",
    "We missed the last train and had to walk home.",
    "Doctors say that the new treatment works better than the old one.",
    "The price of bread has doubled in three years.",
    "Children under twelve can visit the museum for free.",
]


def run_halquant(*arguments: str | Path) -> Any:
    command = [BUILD / "bin/halquant", *arguments, "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


@torch.inference_mode()
def compare_outputs(source: Path, output: Path) -> dict[str, str]:
    original, converted = (
        AutoModelForSeq2SeqLM.from_pretrained(path, dtype=torch.float32)
        for path in (source, output)
    )
    tokenizer = AutoTokenizer.from_pretrained(output)
    prompts = [task.format(sentence) for task in TASKS for sentence in SENTENCES]
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    answers, new_answers = (
        model.generate(**inputs, max_new_tokens=32, do_sample=False)
        for model in (original, converted)
    )
    texts, new_texts = (
        tokenizer.batch_decode(ids, skip_special_tokens=True) for ids in (answers, new_answers)
    )
    # Both models predict each token of the original's answers.
    counted = answers[:, 1:] != tokenizer.pad_token_id
    before, after = (
        model(**inputs, decoder_input_ids=answers[:, :-1]).logits[counted].log_softmax(-1)
        for model in (original, converted)
    )
    divergence = (before.exp() * (before - after)).sum(-1).mean()
    same_tokens = (before.argmax(-1) == after.argmax(-1)).sum()
    same_answers = sum(old == new for old, new in zip(texts, new_texts, strict=True))
    return {
        "mean KL divergence of the next token": f"{divergence:.4f} nats",
        "same most likely token": f"{same_tokens} of {len(before)}",
        "same greedy answer": f"{same_answers} of {len(prompts)}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="google/flan-t5-small")
    model = parser.parse_args().model
    source = Path(hf_hub_download(model, "config.json")).parent
    for name in (
        "model.safetensors",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ):
        hf_hub_download(model, name)
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        output = Path(scratch) / "fp8"
        runs = [run_halquant("quantize", source, output, "--overwrite") for _ in range(5)]
        report = sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2]
        converted = [tensor for tensor in report["tensors"] if tensor["action"] == "converted"]
        worst = run_halquant("compare", source, output)["tensors"][0]
        before, after = report["input_bytes"] / 1e6, report["output_bytes"] / 1e6
        rows = {
            "size": f"{before:.0f} MB to {after:.0f} MB",
            "time, median of 5": f"{report['seconds']:.2f} s",
            "tensors converted": f"{len(converted)} of {len(report['tensors'])}",
            "largest RMS error of a tensor": f"{worst['relative_rms_error']:.2%}",
            **compare_outputs(source, output),
        }
    for name, value in rows.items():
        print(f"| {name} | {value} |")


if __name__ == "__main__":
    main()
