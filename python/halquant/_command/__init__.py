"""The `halquant` command: the C++ program, with the hub's names and `evaluate` added."""

import os
import signal
import sys
from pathlib import Path

from halquant._command import evaluate, hub
from halquant._command.failure import Failure

PROGRAM = Path(__file__).with_name("halquant")
# How many of a command's first paths are read.
INPUTS = {"quantize": 1, "dequantize": 1, "compare": 2}
FLAGS_WITH_A_VALUE = {
    "--scheme",
    "--group-size",
    "--skip",
    "--family",
    "--family-table",
    "--threads",
}


def with_local_inputs(command: str, arguments: list[str]) -> list[str]:
    paths = [
        place
        for place, (before, word) in enumerate(zip(["", *arguments], arguments, strict=False))
        if not word.startswith("-") and before not in FLAGS_WITH_A_VALUE
    ]
    inputs = [] if {"-h", "--help"} & {*arguments} else paths[: INPUTS.get(command, 0)]
    return [hub.local(word) if place in inputs else word for place, word in enumerate(arguments)]


def main() -> int:
    # Python takes these over. The program, and a shell that waits for it, expect the defaults.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    command, arguments = sys.argv[1:2], sys.argv[2:]
    try:
        if command == ["evaluate"]:
            evaluate.run(arguments)
            return 0
        arguments = with_local_inputs("".join(command), arguments)
    except Failure as failure:
        failure.report(command[0], as_json="--json" in arguments)
        return failure.code
    os.execv(PROGRAM, ["halquant", *command, *arguments])
