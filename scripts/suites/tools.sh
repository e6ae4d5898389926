#!/usr/bin/env bash
# Tests scripts/bench, scripts/tune and scripts/dashboard. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(realpath "$0")")/../setup.sh"

build halquant_bench
build halquant_autoschedulers
install_debian_packages python3-dev # for torch.compile
install_python_packages requirements-tools.txt
install_python_packages requirements-test.txt
install_browser

cd "$root"
python -m pytest --quiet tests/bench "$@"
