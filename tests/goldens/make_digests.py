"""Writes digests.txt, which `halquant check` compares its results with.

Run it in an environment made from requirements.txt after a change to workloads.py.
"""

import zlib
from pathlib import Path

import torch
from samples import FLOATS
from workloads import OPERATORS, values

CASES = [("bf16", (8192, 7168))] + [(dtype, (259, 1001)) for dtype in FLOATS]


def digest(tensor):
    return f"{zlib.crc32(tensor.contiguous().flatten().view(torch.uint8).numpy()):08x}"


def main():
    lines = [
        "halquant-digests 1",
        f"# Written by make_digests.py with PyTorch {torch.__version__}: each output's CRC-32.",
    ]
    for dtype, (rows, columns) in CASES:
        x = values(FLOATS[dtype], (rows, columns))
        for name, operator in OPERATORS.items():
            outputs = operator.outputs(*operator.inputs(x))
            lines.append(" ".join([f"{name}/{dtype}/{rows}x{columns}", *map(digest, outputs)]))
    Path(__file__).with_name("digests.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
