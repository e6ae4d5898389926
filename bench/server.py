"""Talks to `halquant_bench --serve`; bench/program/server.cpp is the other side."""

import json
import os
import select
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from bench.common import Failure


class Refused(Failure):
    """One request failed. The next gets a fresh process."""


class Server:
    def __init__(self, program: Path, target: str | None = None, rows: int | None = None) -> None:
        self._command = [str(program.absolute()), "--serve"]
        if rows is not None:
            self._command.append(f"--rows={rows}")
        self._environment = os.environ | ({"HALQUANT_TARGET": target} if target else {})
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def ask(self, what: str, patience: float = 600, **details: object) -> dict[str, Any]:
        """The answer. Its list `attached` holds the bytes that came with it."""
        if self._process is None:
            self._process = subprocess.Popen(
                self._command, env=self._environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        process = self._process
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):  # The missing answer reports it.
            os.write(process.stdin.fileno(), json.dumps({"ask": what, **details}).encode() + b"\n")
        try:
            if not select.select([process.stdout], [], [], patience)[0]:
                raise Refused(f"no answer in {patience:.0f} s")
            line = process.stdout.readline()
            if not line:
                raise Refused(f"halquant_bench ended with status {process.wait()}")
            answer: dict[str, Any] = json.loads(line)
            if "error" in answer:
                raise Refused(answer["error"])
        except Refused:
            self._stop()  # A GPU is unusable after a fault.
            raise
        if "attached" in answer:
            answer["attached"] = [bytearray(size) for size in answer["attached"]]
            for buffer in answer["attached"]:
                process.stdout.readinto(buffer)  # type: ignore[attr-defined]
        return answer

    def _stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None
