"""Converts a published model to every scheme, and prints what `halquant evaluate` finds.

It runs the `halquant` command of the Python package, with the extra `evaluate`.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any


def halquant(*arguments: str | Path) -> Any:
    command = ["halquant", *arguments, "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def cells(scores: Any) -> str:
    if scores is None:
        return "| "
    return f"{scores['kl_divergence']:.3f} | {scores['top_token_agreement']:.1%} "


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    model = parser.parse_args().model
    print("| `--scheme` | MB | perplexity | KL | same top token | KL, activations too | same |")
    print("|---|---|---|---|---|---|---|")
    for scheme in halquant("quantize", model, "--dry-run")["schemes"]:
        name, is_ragged = scheme["name"], scheme["output_bytes"] is None
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch) / "output"
            flags = ["--scheme", name, *["--convert-ragged"] * is_ragged]
            sizes = halquant("quantize", model, output, *flags)
            if is_ragged:  # No loader reads that, but its quality can still be measured.
                halquant("dequantize", output, output := Path(scratch) / "back")
            found = halquant("evaluate", model, output)
        print(
            f"| `{name}` | {sizes['output_bytes'] / 1e6:.0f} | {found['perplexity']:.2f} "
            f"| {cells(found)}| {cells(found['with_activations'])}|",
            flush=True,
        )
    print(f"| bf16 | {sizes['input_bytes'] / 1e6:.0f} | {found['reference_perplexity']:.2f} |")


if __name__ == "__main__":
    main()
