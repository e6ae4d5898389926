"""Writes digests.txt, which `halquant check` compares its results with.

Run it in an environment made from requirements.txt after a change to workloads.py. The large
workloads are slow, so only those without a line are computed: delete a line, or the file, to
have it made again.
"""

import zlib
from functools import cache
from pathlib import Path

import torch
from samples import FLOATS
from workloads import OPERATORS, values

CASES = [("bf16", (8192, 7168))] + [(dtype, (259, 1001)) for dtype in FLOATS]


def digest(tensor):
    return f"{zlib.crc32(tensor.contiguous().flatten().view(torch.uint8).numpy()):08x}"


def main():
    path = Path(__file__).with_name("digests.txt")
    known = path.read_text().splitlines() if path.exists() else []
    line_of = {line.split()[0]: line for line in known}
    values_of = cache(values)
    lines = [
        "halquant-digests 1",
        f"# Written by make_digests.py with PyTorch {torch.__version__}: each output's CRC-32.",
    ]
    for dtype, (rows, least_columns) in CASES:
        for name, operator in OPERATORS.items():
            columns = least_columns + -least_columns % operator.columns_multiple
            workload = f"{name}/{dtype}/{rows}x{columns}"
            if workload not in line_of:
                x = values_of(FLOATS[dtype], (rows, columns))
                outputs = operator.outputs(*operator.inputs(x))
                line_of[workload] = " ".join([workload, *map(digest, outputs)])
            lines.append(line_of[workload])
    path.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
