"""Errors, files and patterns, as all three tools treat them."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


class Failure(Exception):
    """Its message is for the user, and names the cause."""


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except (Failure, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def regex(text: str) -> re.Pattern[str]:
    """A type for argparse."""
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text} is no regular expression: {error}") from None


def write_whole(path: Path, text: str) -> None:
    """A kill leaves the old file or the new one, and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    os.replace(partial, path)


def read_document(path: Path, kind: str, version: int) -> dict[str, Any]:
    """One of our JSON files, each of which names its format and that format's version."""
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Failure(f"{path} is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != kind:
        raise Failure(f"{path} is not a {kind} file")
    if document.get("version") != version:
        raise Failure(f"{path} has version {document.get('version')}; this release reads {version}")
    return document
