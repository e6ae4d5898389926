#!/usr/bin/env bash
# Installs the build for a card in the folder $1, and runs its program on the stand-in for CANN.
set -euo pipefail
prefix=$(mktemp -d)
trap 'rm -r "$prefix"' EXIT
cmake --install "$1" --prefix "$prefix" >/dev/null

# expect CODE PATTERN COMMAND...
expect() {
  local code=0
  "${@:3}" >"$prefix/output" 2>&1 || code=$?
  if [[ $code != "$1" ]] || ! grep --quiet --extended-regexp "$2" "$prefix/output"; then
    cat "$prefix/output"
    echo "FAILED: ${*:3} ended with $code; expected $1 and /$2/" >&2
    exit 1
  fi
}

halquant=$prefix/bin/halquant
expect 0 "libhalquant_kernels_a2a3.so => $prefix" ldd "$prefix/lib/libhalquant.so"
expect 0 'ascend_a2a3 available' env HALQUANT_TARGET=ascend_a2a3 "$halquant" info
expect 6 'no device here can run' env STAND_IN_SOC= "$halquant" check
expect 6 'aclrtSetDevice failed.*no such device' \
  env STAND_IN_SOC= HALQUANT_TARGET=ascend_a2a3 "$halquant" check
expect 6 'needs an Ascend A2 or A3' \
  env STAND_IN_SOC=Ascend310P3 HALQUANT_TARGET=ascend_a2a3 "$halquant" check

expect 0 '^All [0-9]{3} results equal the goldens' "$halquant" check
grep --count --extended-regexp ' ascend_a2a3 +[0-9]+\.000 .* ok$' "$prefix/output"
echo "operators were verified and timed on the stand-in."
