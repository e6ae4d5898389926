"""The manual's commands run, and its flags are the program's."""

import re
import shlex
from pathlib import Path

import pytest
from checkpoints import read_json, run, write_small_model

DOCS = Path(__file__).parents[2] / "docs"


def test_the_commands_of_the_converters_page(tmp_path):
    lines = re.findall(r"^    halquant (.*)", (DOCS / "converter.md").read_text(), re.M)
    write_small_model(tmp_path / "Qwen3-8B")
    *_, compared = [run(*shlex.split(line, comments=True), cwd=tmp_path) for line in lines]
    assert "quantization_config" in read_json(tmp_path / "Qwen3-8B-FP8/config.json")
    assert "RMS" in compared.stdout


@pytest.mark.parametrize("command", ["quantize", "dequantize", "compare", "check", "info"])
def test_the_synopsis_has_every_flag(command):
    text = (DOCS / "cli.md").read_text()
    [synopsis] = re.findall(rf"^    halquant {command}\b(.*)", text, re.M)
    for group, members in re.findall(r"^    ([A-Z]+): (.*)", text, re.M):
        synopsis = synopsis.replace(group, members)
    flags = re.compile(r"--[a-z0-9-]+")
    documented = set(flags.findall(synopsis))
    assert documented | {"--help"} == set(flags.findall(run(command, "--help").stdout))
