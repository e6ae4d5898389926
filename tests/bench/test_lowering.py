"""Passes that only add speed. If one stopped finding its pattern, the bytes would not show it."""

import os
import re
import subprocess

import pytest
from running import generator_command


def lowered(folder, kernel, knobs):
    command = generator_command(folder, kernel, knobs)
    subprocess.run(command, env=os.environ | {"HALQUANT_EMIT_LISTINGS": "1"}, check=True)
    return (folder / "trial.stmt").read_text()


@pytest.mark.parametrize(
    ("kernel", "loops"),
    [
        ("qat_symmetric_forward_bf16_to_bf16_any", 1),
        ("quantize_rows_bf16_to_e4m3_any", 1),  # The rule `multiply` has nothing to start early.
        ("rms_norm_quant_bf16_to_int8_any", 6),  # Gamma in two dtypes; beta in two, or absent.
    ],
)
def test_each_interior_loop_that_divides_can_do_so_early(tmp_path, kernel, loops):
    for knob, wanted in [(0, 0), (1, loops)]:
        statement = lowered(tmp_path, kernel, f"divide_early:{knob}")
        assert len(re.findall(r"for \(\S+\.early,", statement)) == wanted


@pytest.mark.parametrize(
    ("kernel", "knobs"),
    [
        ("qat_symmetric_backward_bf16_to_bf16_any", "lanes:32"),
        ("qat_symmetric_backward_bf16_to_bf16_128", "group:16"),
        ("rms_norm_quant_f32_to_int8_any", "runs:8"),
    ],
)
def test_sums_of_eight_neighbours_gather_nothing(tmp_path, kernel, knobs):
    statement = lowered(tmp_path, kernel, knobs)
    assert "0, 1, 2, 3, 12, 13, 14, 15)" in statement  # The step that crosses the halves.
    assert not re.search(r"level\S*\[ramp\([^,]*, \(int64\)8,", statement)
