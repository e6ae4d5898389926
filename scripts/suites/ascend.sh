#!/usr/bin/env bash
# Tests the Ascend back end, then runs the emitted kernels in simulation, from build-ascend/.
# Arguments go to ctest. HALQUANT_PTO_INCLUDE_DIR selects Huawei's simulation instead of our model.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(realpath "$0")")/../setup.sh"

pto=${HALQUANT_PTO_INCLUDE_DIR:+$(realpath "$HALQUANT_PTO_INCLUDE_DIR")}
compiler=g++
if [[ -n $pto ]]; then
  install_debian_packages clang-19 # Huawei's headers do not compile with g++ 12
  compiler=clang++-19
fi
cd "$root"

build generate_for_ascend
build halquant_ascend_tests
build/bin/halquant_ascend_tests --gtest_brief=1

cmake --preset ascend -DHALQUANT_PTO_INCLUDE_DIR="$pto" -DHALQUANT_PTO_COMPILER="$compiler" >&2
cmake --build --preset ascend --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2
exec ctest --preset ascend --parallel "$(nproc)" --no-tests=error "$@"
