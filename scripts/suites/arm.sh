#!/usr/bin/env bash
# Cross-compiles for aarch64 in build-arm/, and runs the tests under qemu. Arguments go to ctest.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(realpath "$0")")/../setup.sh"
cd "$root"

# Debian's own arm64 packages, unpacked without adding that architecture to the system.
unpack_arm_packages() {
  local sysroot="$root/build-arm/sysroot" apt="$root/build-arm/apt" package
  [[ -d $sysroot ]] && return
  local options=(-q -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State::Lists="$apt/lists" -o Dir::Cache="$apt" -o Dir::State::status=/dev/null
    -o APT::Sandbox::User="$(id -un)")
  mkdir -p "$apt/lists/partial"
  apt-get "${options[@]}" update
  # The name of this one holds its version.
  package=$(apt-cache "${options[@]}" depends libbenchmark-dev | grep -o -m1 'libbenchmark[0-9].*')
  (cd "$apt" && apt-get "${options[@]}" download "$package" "$@")
  for package in "$apt"/*.deb; do dpkg -x "$package" "$apt/unpacked"; done
  mv "$apt/unpacked" "$sysroot"
  rm -r "$apt"
} >&2

install_debian_packages g++-aarch64-linux-gnu qemu-user
unpack_arm_packages libbenchmark-dev libgmock-dev libgtest-dev zlib1g-dev
build halquant_generators
[[ -f build-arm/build.ninja ]] || cmake --preset arm >&2
cmake --build --preset arm --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2
exec ctest --preset arm --parallel "$(nproc)" --no-tests=error "$@"
