#!/usr/bin/env bash
# Installs the libraries of build/, and builds and runs tests/consumer against them in every way.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(realpath "$0")")/../setup.sh"

install_debian_packages pkg-config
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
install_libraries "$scratch/first"
cd "$scratch"
mv first prefix # The tree must not depend on where it was installed.
cp -r "$root/tests/consumer" .
libdir=$(dirname "$(find "$PWD/prefix" -name libhalquant.a)")
export PKG_CONFIG_PATH="$libdir/pkgconfig"
strict=(-Wall -Wextra -Wpedantic -Werror)
scales="scales: 0.125 0.015625"

expect() {
  local what=$1 wanted=$2 found=$3
  if [[ $found != "$wanted" ]]; then
    printf 'FAILED: %s\nwanted:\n%s\nfound:\n%s\n' "$what" "$wanted" "$found" >&2
    exit 1
  fi
  echo "ok: $what"
}

# Prints what a program prints, and its status unless that is 0.
run() {
  "$@" || echo "status $?"
}

# Whether a file has the shared library among those that it needs.
linkage() {
  if [[ $(readelf --dynamic "$1") == *'[libhalquant.so.0]'* ]]; then echo shared; else echo static; fi
}

symbols() {
  nm --extern-only --defined-only --format=just-symbols "$@" | sort
}

declared=$(grep -oP '^HQ_API .*?\Khq_\w+(?=\()' prefix/include/halquant/halquant.h | sort)
expect "the static library shows the C ABI alone" "$declared" "$(symbols "$libdir/libhalquant.a")"
expect "the shared library shows the C ABI alone" "$declared" \
  "$(symbols --dynamic "$libdir/libhalquant.so")"
expect "neither Halide nor CUDA is needed" "" \
  "$(readelf --dynamic "$libdir/libhalquant.so" | grep -iE 'NEEDED.*(halide|cuda)')"

build_project() {
  cmake -G Ninja -S "$1" -B "$2" -DCMAKE_PREFIX_PATH="$PWD/prefix" --log-level=WARNING \
    --no-warn-unused-cli -DCMAKE_C_FLAGS="${strict[*]}" -DCMAKE_CXX_FLAGS="${strict[*]}" >/dev/null
  cmake --build "$2"
}

build_project consumer with_cmake
for program in quantize_c quantize_cpp; do
  expect "$program, by CMake" "$scales shared" \
    "$(run "with_cmake/$program") $(linkage "with_cmake/$program")"
done

expect "the manual's MXFP4" "codes: f1, scale: 128" "$(run with_cmake/mxfp4)"

read -r -a shared_flags <<<"$(pkg-config --cflags --libs halquant)"
cc -std=c99 "${strict[@]}" "$root/examples/serving.c" "${shared_flags[@]}" -Wl,-rpath,"$libdir" \
  -o serving
expect "the manual's serving calls" \
  "residual: 4000 c000, norm: 7e f6 times 0.015625, swiglu: 7e e8 times 0.5" "$(run ./serving)"
cc -std=c99 "${strict[@]}" consumer/quantize.c "${shared_flags[@]}" -Wl,-rpath,"$libdir" -o shared
expect "C, by pkg-config" "$scales shared" "$(run ./shared) $(linkage shared)"

read -r -a static_flags <<<"$(pkg-config --static --cflags --libs halquant)"
static_flags=("${static_flags[@]/#-lhalquant/-l:libhalquant.a}")
cc -std=c99 "${strict[@]}" consumer/quantize.c "${static_flags[@]}" -o static
expect "C, static, by pkg-config" "$scales static" "$(run ./static) $(linkage static)"
c++ -std=c++20 "${strict[@]}" consumer/quantize.cpp "${static_flags[@]}" -o static
expect "C++, static, by pkg-config" "$scales static" "$(run ./static) $(linkage static)"

python consumer/beside_halide/generate.py consumer/beside_halide
build_project consumer/beside_halide beside_halide
for program in halquant_first halide_first; do
  expect "static, beside another Halide library: $program" "$scales static" \
    "$(run "beside_halide/$program") $(linkage "beside_halide/$program")"
done
