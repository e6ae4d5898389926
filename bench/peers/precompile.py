"""Fills torch.compile's cache on all cores, so that the timed run only has to load from it.

Each worker is this module, which reads its workloads from standard input.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn

import torch
from torch._inductor.compile_fx import compile_fx

from bench.common import ROOT
from bench.peers import contest
from bench.peers.contest import Workload
from bench.peers.formulas import FORMULAS


def in_parallel(workloads: list[Workload]) -> None:
    workloads = [one for one in workloads if one["operator"] in FORMULAS]
    workers = min(contest.ALL_THREADS, len(workloads))
    if workers < 2:
        return
    print(f"Compiling {len(workloads)} formulas in {workers} processes", flush=True)
    # The workers fill the cores, so none needs a pool of its own.
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    command = [sys.executable, "-P", "-m", "bench.peers.precompile"]

    def work(first: int) -> None:
        share = json.dumps(workloads[first::workers])
        subprocess.run(command, input=share, text=True, env=environment, check=False)

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(workers)))


def compile_formula(workload: Workload) -> None:
    """Nothing is run: a GPU's kernels tune themselves then, and the workers would disturb that."""

    def compile_and_stop(graph: Any, inputs: Any) -> NoReturn:
        compile_fx(graph, inputs)
        raise InterruptedError

    contest.use_threads(workload)
    with torch.device("meta"):
        described = contest.inputs_of(workload)
    inputs = [torch.empty_like(tensor, device=contest.device_of(workload)) for tensor in described]
    torch.compiler.reset()
    formula = FORMULAS[workload["operator"]]
    torch.compile(formula, fullgraph=True, dynamic=False, backend=compile_and_stop)(*inputs)


if __name__ == "__main__":
    for one in json.load(sys.stdin):
        with suppress(Exception):  # The timed run meets a real failure again, and records it.
            compile_formula(one)
