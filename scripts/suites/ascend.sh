#!/usr/bin/env bash
# Tests the Ascend back end. Then, from build-ascend/, it runs `halquant check` on a stand-in for
# CANN, and the emitted kernels in simulation. Arguments go to ctest.
#
# HALQUANT_PTO_INCLUDE_DIR selects Huawei's simulation instead of our model, and also checks each
# kernel for A2/A3 against the real device headers.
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

for target in generate_for_ascend halquant_ascend_tests halquant_cann_stand_in; do build $target; done
build/bin/halquant_ascend_tests --gtest_brief=1
scripts/tune ascend --check

export LD_LIBRARY_PATH=$root/build/cann/lib64 # as CANN's set_env.sh does
cmake --preset ascend -DHALQUANT_PTO_INCLUDE_DIR="$pto" -DHALQUANT_PTO_COMPILER="$compiler" >&2
build_in build-ascend halquant_tests
if [[ -n $pto ]]; then
  build_in build-ascend halquant_check_device_headers
else
  echo "Skipped: the real device headers, since HALQUANT_PTO_INCLUDE_DIR is not set."
fi
build_in build-ascend halquant_libraries
tests/lowering/ascend/card_test.sh build-ascend
exec ctest --preset ascend --parallel "$(nproc)" --no-tests=error "$@"
