# What the generator programs share.
include("${PROJECT_SOURCE_DIR}/cmake/find_halide.cmake")

# The generators are programs, and share one precompiled header only if all are compiled alike.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_library(halquant_generator_core OBJECT
  backend/barriers.cpp
  backend/byte_pairs.cpp
  backend/choices.cpp
  backend/cpu.cpp
  backend/cuda.cpp
  backend/cuda_host.cpp
  backend/cuda_prefetch.cpp
  backend/division.cpp
  backend/cuda_interior.cpp
  backend/early_division.cpp
  backend/eights.cpp
  backend/halves.cpp
  backend/ir.cpp
  backend/lane_pairs.cpp
  backend/prefetch.cpp
  backend/ptx.cpp
  backend/scalarize.cpp
  backend/squares.cpp
  backend/tables.cpp
  backend/tile_loops.cpp
  backend/x86.cpp
  main.cpp
  numerics/codecs.cpp
  schedules/arm.cpp
  schedules/cpu/map.cpp
  schedules/cpu/row.cpp
  schedules/cpu/tile.cpp
  schedules/cuda/map.cpp
  schedules/cuda/row_maximum.cpp
  schedules/cuda/row_sum.cpp
  schedules/cuda/schedule.cpp
  schedules/cuda/tile.cpp
  schedules/x86.cpp)
target_include_directories(halquant_generator_core PUBLIC
  "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/runtime/include")
target_link_libraries(halquant_generator_core PUBLIC Halide::Halide)
# Their time goes into libHalide, so optimising them would only slow the build.
target_compile_options(halquant_generator_core PUBLIC -O0)
# libHalide would take their unoptimised copies of templates for its own, so they export nothing.
# Then they must also hold no copies of its variables, which -fPIC sees to.
target_compile_options(halquant_generator_core PUBLIC -fPIC)
target_link_options(halquant_generator_core INTERFACE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/no_exports.map")
target_precompile_headers(halquant_generator_core PRIVATE <Halide.h>)

add_custom_target(halquant_generators)
