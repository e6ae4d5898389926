# What the generator programs share.
include("${PROJECT_SOURCE_DIR}/cmake/find_halide.cmake")

# The generators are programs, and share one precompiled header only if all are compiled alike.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

file(GLOB core_sources CONFIGURE_DEPENDS
  lowering/common/*.cpp lowering/cpu/*.cpp lowering/cuda/*.cpp lowering/x86/*.cpp numerics/*.cpp
  pipeline/*.cpp schedules/cpu/*.cpp schedules/cuda/*.cpp)
add_library(halquant_generator_core OBJECT main.cpp signature.cpp ${core_sources})
target_include_directories(halquant_generator_core PUBLIC
  "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/runtime/include")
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
