#!/usr/bin/env bash
# Runs the runtime and the program under AddressSanitizer with UBSan, and under ThreadSanitizer. With
# a GPU and compute-sanitizer, it also runs every CUDA kernel under memcheck and racecheck.
# Generated code is not instrumented: the guard pages of the tests stand in for that.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(realpath "$0")")/../setup.sh"
cd "$root"

# Builds with the sanitizers $1 in build-$2, and passes the other arguments to ctest.
check() {
  local folder=build-$2
  cmake --preset default -B "$folder" -DHALQUANT_HOST_BUILD="$root/build" -DHALQUANT_TARGETS=avx2 \
    -DHALQUANT_BUILD_BENCH=OFF -DCMAKE_CXX_FLAGS_RELEASE="-O1 -g1" \
    -DCMAKE_CXX_FLAGS="-fsanitize=$1 -fno-sanitize-recover=all" >&2
  cmake --build "$folder" --target halquant_tests halquant_cli_tests --parallel "$(nproc)" >&2
  ctest --test-dir "$folder" --parallel "$(nproc)" --output-on-failure --no-tests=error "${@:3}"
}

build halquant_generators
# The sanitizers replace the allocator, which Leaks reads, and the handler of a segmentation fault.
# They also need more address space than NeedsFarLessMemory allows.
check address,undefined asan \
  -E 'FullSize|Leaks|Rig\.Dies|MatchesTheRecord|CheckPasses|NeedsFarLessMemory|_NOT_BUILT'
# ThreadSanitizer cannot follow a forked child that starts threads.
check thread tsan -R 'Threads|Callers|Property|Process|^cli\.(Quantize|Refusal)' \
  -E 'Forked|NeedsFarLessMemory'

if ! command -v compute-sanitizer >/dev/null || ! nvidia-smi -L &>/dev/null; then
  echo "Skipped: the CUDA kernels, which need a GPU and compute-sanitizer"
  exit
fi
build halquant_tests
for tool in memcheck racecheck; do
  HALQUANT_FEW_SHAPES=1 HALQUANT_PROPERTY_CALLS=1000 compute-sanitizer --tool "$tool" \
    --error-exitcode 1 --report-api-errors no build/bin/halquant_tests --gtest_brief=1 \
    --gtest_filter='*Kernels.AllFor*/cuda*:Property.*/cuda*'
done
