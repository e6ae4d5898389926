#!/usr/bin/env bash
# Builds the wheel from the kernels in build/, and tests what it holds. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(realpath "$0")")/../setup.sh"

build_wheel
install_python_packages requirements-test.txt

# As a user would: outside the checkout, in a new environment with only what the wheel asks for.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
cp "$root/examples/quickstart.py" .
python -m venv --without-pip environment
python -m pip --python environment/bin/python install --quiet --no-compile \
  --constraint "$root/scripts/requirements-test.txt" "$root"/build/python/dist/*.whl
environment/bin/python -I quickstart.py
environment/bin/halquant info
[[ $(environment/bin/halquant evaluate a b 2>&1) == *"pip install 'halquant[evaluate]'"* ]]

cd "$root"
PYTHONPATH="$root/build/python/site" python -m pytest --quiet "$@"
