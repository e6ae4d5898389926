"""Errors, and reports as JSON, in the program's own form."""

import json
import sys
from typing import Any

BAD_INPUT = 3
PACKAGES_MISSING = 8


def print_json(command: str, members: dict[str, Any]) -> None:
    print(json.dumps({"format_version": 1, "command": command} | members, indent=2))


def printable(text: str) -> str:
    """A name from a file must not drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def cause_of(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:600]


class Failure(Exception):
    def __init__(self, message: str, code: int = BAD_INPUT) -> None:
        super().__init__(message)
        self.code = code

    def report(self, command: str, *, as_json: bool) -> None:
        if as_json:
            print_json(command, {"error": {"exit_code": self.code, "message": str(self)}})
        print(f"halquant: {printable(str(self))}", file=sys.stderr)
