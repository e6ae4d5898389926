"""What a measurement records of where it was taken."""

import os
import subprocess
from pathlib import Path

from bench.common import ROOT


def _output(*command: str) -> str:
    """Empty if the program is missing or fails."""
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def cpu() -> str:
    """A virtual machine may name only the brand, so the family and model go with it."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): text.strip() for key, _, text in (line.partition(":") for line in lines)}
    name = f"{os.uname().machine} part {facts.get('CPU part', 'unknown')}"
    if "model name" in facts:
        name = f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"
    return f"{name}, {len(os.sched_getaffinity(0))} cores"


def gpu() -> str:
    query = ["--query-gpu=name,driver_version", "--format=csv,noheader", "--id=0"]
    return _output("nvidia-smi", *query).replace(", ", ", driver ")


def device_of(target: str) -> str:
    return gpu() if target.startswith("cuda") else cpu()


def commit() -> str:
    described = ["describe", "--always", "--abbrev=12", "--exclude=*", "--dirty=, changed"]
    return _output("git", "-C", str(ROOT), *described) or "unknown"
