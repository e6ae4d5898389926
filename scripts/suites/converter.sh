#!/usr/bin/env bash
# Tests quantize, dequantize and compare on model folders, against PyTorch, transformers and the
# Python package. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(realpath "$0")")/../setup.sh"

build halquant_cli
build halquant_faults
build_wheel
install_python_packages requirements-test.txt

cd "$root"
PYTHONPATH="$root/build/python/site" python -m pytest --quiet tests/converter "$@"
