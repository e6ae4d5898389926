#!/usr/bin/env bash
# A short, seeded run of libFuzzer on the readers of safetensors headers and of JSON files.
# Arguments go to libFuzzer: `-runs=-1 -seed=0 -max_total_time=600` makes a long, fresh run.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(realpath "$0")")/../setup.sh"

install_debian_packages ca-certificates clang-19 g++ libclang-rt-19-dev nlohmann-json3-dev python3-venv
install_python_packages requirements-build.txt

folder=$root/build/fuzz
if [[ ! -f $folder/build.ninja ]]; then
  cmake -S "$root/tests/converter/fuzz" -B "$folder" -G Ninja -DCMAKE_CXX_COMPILER=clang++-19
fi
cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"

for reader in safetensors json; do
  corpus=$folder/corpus-$reader log=$folder/$reader.log
  rm -rf "$corpus"
  mkdir "$corpus"
  if ! "$folder/fuzz_$reader" -seed=1 -runs=50000 -max_len=1024 -timeout=20 -reload=0 \
    -dict="$root/tests/converter/fuzz/tokens.dict" -artifact_prefix="$folder/$reader-" "$@" \
    "$corpus" "$root/tests/converter/fuzz/seeds/$reader" 2>"$log"; then
    tail -n 60 "$log" >&2
    exit 1
  fi
  echo "$reader: $(tail -n 1 "$log")"
done
