"""Writes an ordinary Halide library, with Halide's own runtime and CUDA support, into a folder."""

import shutil
import sys
from pathlib import Path

import halide as hl

column, row = hl.Var(), hl.Var()
ramp = hl.Func("ramp")
ramp[column, row] = hl.select(row == 0, 56.0, 7.0) / (column + 1)
ramp.parallel(row)
target = hl.get_host_target().with_feature(hl.TargetFeature.CUDA)
ramp.compile_to({hl.OutputFileType.static_library: f"{sys.argv[1]}/ramp.a"}, [], "ramp", target)
shutil.copy(Path(hl.install_dir()) / "include/HalideRuntime.h", sys.argv[1])
