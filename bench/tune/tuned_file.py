"""A target's file of knobs. cmake/tuned.cmake is its other reader."""

import re
from functools import cache
from pathlib import Path

from bench.common import ROOT, Failure, write_whole

HEADER = "halquant-tuned 1"
TASKS = "tasks"  # The one knob that the runtime reads, and not a generator.
SETTING = r"[a-z_]+:[0-9]+"
LINE = re.compile(rf"([a-z0-9_]+)[ \t]+({SETTING}(?:,{SETTING})*)")


def parse_settings(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(\w+):(\d+)", text)}


def format_settings(settings: dict[str, int]) -> str:
    return ",".join(f"{name}:{value}" for name, value in sorted(settings.items()))


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else [HEADER]
    except UnicodeDecodeError:
        raise Failure(f"{path} is not UTF-8") from None


def _content(line: str) -> str:
    return line.partition("#")[0].strip()


@cache
def _retired_patterns() -> list[str]:
    lines = (ROOT / "generators/tuned/retired.txt").read_text(encoding="utf-8").splitlines()
    return [pattern for pattern in map(_content, lines) if pattern]


def is_retired(target: str, kernel: str) -> bool:
    """Whether an earlier release had this kernel, and this one does not."""
    return any(re.fullmatch(pattern, f"{target}/{kernel}") for pattern in _retired_patterns())


def read(path: Path) -> dict[str, str]:
    """The settings of each kernel that it names. A missing file names none."""
    header, *lines = [text for text in map(_content, _lines(path)) if text] or [""]
    if header != HEADER:
        raise Failure(f"{path} starts with `{header}`; this release reads `{HEADER}`")
    found = {}
    for line in lines:
        if not (match := LINE.fullmatch(line)):
            raise Failure(f"{path} has the line `{line}`; it must be KERNEL KNOB:NUMBER,...")
        found[match[1]] = format_settings(parse_settings(match[2]))
    return found


def update(path: Path, changes: dict[str, str], hardware: str) -> None:
    """Empty settings remove a kernel's line. The lines of other kernels, and comments, stay."""
    lines = [line for line in _lines(path) if changes.keys().isdisjoint(_content(line).split()[:1])]
    credit = f"# Tuned on {' '.join(hardware.split())}"
    if credit not in lines:
        lines.append(credit)
    lines += [f"{kernel} {settings}" for kernel, settings in sorted(changes.items()) if settings]
    write_whole(path, "\n".join(lines) + "\n")
