# shellcheck shell=bash
# The set-up that the other scripts source. Each step does only what is still missing, and writes
# to standard error. The working directory stays the caller's.

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
export PATH="$root/.venv/bin:$PATH"
export OMP_WAIT_POLICY=passive # PyTorch's threads would spin, which crawls on a busy machine.
# Most of PyTorch is never imported, so bytecode is made on first use and not by pip.
unset PYTHONDONTWRITEBYTECODE

install_debian_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so these packages are taken to be installed: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Abbrev}' "$package" 2>/dev/null) != *[ih]i* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing, and there is no sudo. As root: apt-get install ${missing[*]}"
      return 1
    fi
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -q
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -q -y --no-install-recommends -o DPkg::Lock::Timeout=120 "${missing[@]}"
} >&2

# Installs the pins of scripts/$1 into .venv, and again whenever they or Python change.
install_python_packages() {
  local pins="$root/scripts/$1" stamp="$root/.venv/installed-$1" wanted
  wanted=$(python3 --version && cat "$pins")
  [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
  if ! "$root/.venv/bin/python" -m pip --version &>/dev/null; then
    python3 -m venv "$root/.venv"
  fi
  "$root/.venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
    --no-deps -r "$pins"
  echo "$wanted" >"$stamp"
} >&2

install_build_tools() {
  install_debian_packages ca-certificates g++ python3-venv libbenchmark-dev libcli11-dev \
    libgmock-dev libgtest-dev nlohmann-json3-dev zlib1g-dev
  install_python_packages requirements-build.txt
}

# Once configured, the build notices changes by itself.
configure() {
  install_build_tools
  [[ -f $root/build/build.ninja ]] || cmake -S "$root" --preset default
} >&2 </dev/null

# Builds the CMake target $1 in build/.
build() {
  configure
  build_in "$root/build" "$1"
}

# Builds the target $2 in the configured folder $1.
build_in() {
  cmake --build "$1" --target "$2" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
} >&2 </dev/null

# Builds the libraries, and installs them under the prefix $1.
install_libraries() {
  build halquant_libraries
  cmake --install "$root/build" --prefix "$1" --component libraries
} >&2

# Builds a wheel from the kernels in build/, and unpacks it into build/python/site.
build_wheel() {
  local folder="$root/build/python"
  install_debian_packages python3-dev
  install_libraries "$folder/prefix"
  cmake --install "$root/build" --prefix "$folder/prefix" --component program
  install_python_packages requirements-wheel.txt
  rm -rf "$folder/dist" "$folder/site"
  python -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$folder/dist" "$root" \
    --config-settings build-dir="$folder/cmake" \
    --config-settings cmake.define.halquant_ROOT="$folder/prefix" \
    --config-settings cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON \
    --config-settings cmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON
  python -m zipfile --extract "$folder"/dist/*.whl "$folder/site"
  chmod +x "$folder/site/halquant/_command/halquant"
} >&2

install_browser() {
  install_debian_packages chromium-headless-shell fonts-dejavu-core
  install_python_packages requirements-browser.txt
}

# Becomes the program bench/$1.
run_tool() {
  PYTHONPATH="$root${PYTHONPATH:+:$PYTHONPATH}" exec python3 -P -m "bench.$1" "${@:2}"
}
