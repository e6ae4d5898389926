#!/usr/bin/env bash
# Tests the library and the program on every target of this machine. Arguments go to ctest.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(realpath "$0")")/../setup.sh"

build all
cd "$root"
exec ctest --preset default --parallel "$(nproc)" --no-tests=error "$@"
