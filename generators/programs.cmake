# What the generator programs share.
include("${PROJECT_SOURCE_DIR}/cmake/find_halide.cmake")

# The generators are programs, and share one precompiled header only if all are compiled alike.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_library(halquant_generator_core OBJECT
  lowering/cuda/barriers.cpp
  lowering/x86/byte_pairs.cpp
  lowering/common/unswitch.cpp
  lowering/cpu/masks.cpp
  lowering/cuda/vectors.cpp
  lowering/cuda/host.cpp
  lowering/cuda/prefetch.cpp
  lowering/cuda/division.cpp
  lowering/cuda/interior.cpp
  lowering/cpu/early_division.cpp
  lowering/x86/sums_of_eight.cpp
  lowering/x86/halves.cpp
  lowering/common/ir.cpp
  lowering/x86/lane_pairs.cpp
  lowering/cpu/prefetch.cpp
  lowering/cuda/ptx.cpp
  lowering/cuda/scalarize.cpp
  lowering/cpu/byte_transpose.cpp
  lowering/cuda/tables.cpp
  lowering/cpu/tile_loops.cpp
  lowering/x86/instructions.cpp
  main.cpp
  numerics/codecs.cpp
  schedules/cpu/arm.cpp
  schedules/cpu/map.cpp
  schedules/cpu/row.cpp
  schedules/cpu/tile.cpp
  schedules/cuda/map.cpp
  schedules/cuda/row_maximum.cpp
  schedules/cuda/row_sum.cpp
  schedules/cuda/schedule.cpp
  schedules/cuda/tile.cpp
  schedules/cpu/x86.cpp)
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
