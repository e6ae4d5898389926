# Finds Halide in its wheel, unless Halide_DIR names another: under pip in the build's environment,
# and otherwise in .venv.
if(NOT Halide_DIR AND SKBUILD)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.metadata as m; print(m.distribution('halide').locate_file('halide'))"
    OUTPUT_VARIABLE wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  list(PREPEND CMAKE_PREFIX_PATH "${wheel}/lib64/cmake")
elseif(NOT Halide_DIR)
  file(GLOB wheel_configs "${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/halide/lib64/cmake")
  list(APPEND CMAKE_PREFIX_PATH ${wheel_configs})
endif()
find_package(Halide 21 QUIET GLOBAL)
if(NOT Halide_FOUND)
  message(FATAL_ERROR
    "Halide 21 was not found. Run scripts/run once, or install the wheel halide==21.0.0 and set "
    "Halide_DIR to halide/lib64/cmake/Halide inside it.")
endif()
get_target_property(halide_include_dir Halide::Runtime INTERFACE_INCLUDE_DIRECTORIES)
set(HALQUANT_HALIDE_INCLUDE_DIR "${halide_include_dir}" CACHE INTERNAL "Holds HalideRuntime.h")
