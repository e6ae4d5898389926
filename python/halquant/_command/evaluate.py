"""`halquant evaluate`: its command line and its report."""

import argparse
import contextlib
import dataclasses
import importlib.util
import io
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from halquant._command import hub
from halquant._command.failure import PACKAGES_MISSING, Failure, print_json

if TYPE_CHECKING:
    from halquant._command.quality import Evaluation, Scores

SAMPLE = Path(__file__).with_name("sample.txt")
PACKAGES = ["torch", "transformers", "accelerate", "compressed_tensors"]


def at_least_two(text: str) -> int:
    if not text.isdecimal() or int(text) < 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 2")
    return int(text)


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="halquant evaluate",
        description="Runs two causal language models in transformers on the same text, and "
        "measures how far B's predictions are from A's.",
        allow_abbrev=False,
    )
    parser.add_argument("a", metavar="A", help="the reference: a folder, or a name on the hub")
    parser.add_argument("b", metavar="B", help="the one to measure against it")
    add = parser.add_argument
    add("--text", type=Path, default=SAMPLE, metavar="FILE", help="in UTF-8; one is built in")
    add("--tokens", type=at_least_two, metavar="N", help="use only the text's first tokens")
    add("--context", type=at_least_two, default=1024, metavar="N", help="tokens in each window")
    add("--json", action="store_true", help="print the report, or the error, as one JSON object")
    return parser.parse_args(arguments)


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Failure(f"{path}: cannot read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise Failure(f"{path}: is not UTF-8, at byte {error.start}; save it as UTF-8") from error
    if "\0" in text:
        raise Failure(f"{path}: holds zero bytes, as UTF-16 does; save it as UTF-8")
    return text


def folder_of(model: str) -> Path:
    folder = Path(hub.local(model))
    if not (folder / "config.json").is_file():
        raise Failure(f"{model}: is not a model's folder, with a config.json")
    return folder


def members_of(scores: "Scores") -> dict[str, float | None]:
    return {k: v if math.isfinite(v) else None for k, v in dataclasses.asdict(scores).items()}


def print_text(result: "Evaluation") -> None:
    print(f"{'model':<26}  perplexity  KL divergence  same top token")
    print(f"{'A':<26}  {result.perplexity_of_a:10.3f}")
    rows = {"B": result.weights, "B, activations rounded too": result.with_activations}
    for name, scores in rows.items():
        if scores is not None:
            print(
                f"{name:<26}  {scores.perplexity:10.3f}  {scores.kl_divergence:13.5f}"
                f"  {scores.top_token_agreement:14.1%}"
            )
    print(f"\nOver {result.tokens} tokens, in windows of {result.context}. KL is in nats.")


def run(arguments: list[str]) -> None:
    options = parse(arguments)
    if missing := [name for name in PACKAGES if importlib.util.find_spec(name) is None]:
        raise Failure(
            f"evaluate needs {', '.join(missing)}; pip install 'halquant[evaluate]' adds them",
            PACKAGES_MISSING,
        )
    text = read_text(options.text)
    a, b = folder_of(options.a), folder_of(options.b)
    from halquant._command.quality import evaluate

    # The loaders draw several bars, even into a log.
    with contextlib.redirect_stderr(sys.stderr if sys.stderr.isatty() else io.StringIO()):
        result = evaluate(a, b, text, options.tokens, options.context)
    if not options.json:
        print_text(result)
        return
    members = {"a": options.a, "b": options.b, "tokens": result.tokens, "context": result.context}
    members["reference_perplexity"] = result.perplexity_of_a
    members |= members_of(result.weights)
    members["with_activations"] = result.with_activations and members_of(result.with_activations)
    print_json("evaluate", members)
