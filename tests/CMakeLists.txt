find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

# Takes names from halquant's header, and links none of its code.
add_library(halquant_reference STATIC
  reference/affine.cpp reference/array.cpp reference/codec.cpp reference/dynamic.cpp
  reference/parallel.cpp reference/producers.cpp reference/qat.cpp reference/rms_norm.cpp
  reference/small_blocks.cpp reference/sum.cpp)
target_include_directories(halquant_reference PUBLIC
  "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/runtime/include")
target_link_libraries(halquant_reference PUBLIC Threads::Threads)

# The reference and this library have the loops over elements. Optimising the rest would only slow
# the build.
add_library(halquant_test_rig STATIC
  support/accuracy.cpp support/arena.cpp support/autograd.cpp support/case.cpp
  support/guarded_tensor.cpp support/patterns.cpp support/producer_inputs.cpp
  support/small_block_inputs.cpp support/static_inputs.cpp support/trial.cpp)
target_link_libraries(halquant_test_rig PUBLIC halquant_harness halquant_reference GTest::gtest)

add_library(halquant_test_support STATIC
  support/cuda_graphs.cpp support/dynamic_cases.cpp support/fixture.cpp support/goldens.cpp
  support/matrices.cpp support/neighbours.cpp support/outputs.cpp support/producer_cases.cpp
  support/quantizing.cpp support/random_cases.cpp support/refusals.cpp support/small_block_cases.cpp
  support/static_cases.cpp)
target_compile_options(halquant_test_support PRIVATE -O0)
target_precompile_headers(halquant_test_support PRIVATE <gtest/gtest.h> <cmath> <functional>)
target_link_libraries(halquant_test_support
  PUBLIC halquant_test_rig PRIVATE nlohmann_json::nlohmann_json)

# Needs only tests/goldens at run time, so it can be copied to a machine with a GPU.
add_executable(halquant_tests
  goldens/goldens_test.cpp lowering/ascend/runtime_test.cpp lowering/division_test.cpp
  lowering/division_of_halves_test.cpp
  ops/affine_test.cpp ops/blockwise_test.cpp ops/codecs_test.cpp ops/counts_test.cpp
  ops/dequantize_test.cpp ops/e2m1_test.cpp ops/fp8_quant_test.cpp ops/huge_test.cpp
  ops/int4_test.cpp ops/kernels_test.cpp ops/layouts_test.cpp ops/mx_test.cpp
  ops/norm_and_fake_quant_kernels_test.cpp ops/nvfp4_test.cpp ops/producer_kernels_test.cpp
  ops/producers_test.cpp ops/property_test.cpp ops/qat_accuracy_test.cpp ops/qat_test.cpp
  ops/quantize_test.cpp ops/rms_norm_test.cpp ops/row_lengths_test.cpp ops/silu_test.cpp ops/small_blocks_test.cpp
  ops/sums_test.cpp ops/tensor_scale_test.cpp ops/transposing_test.cpp runtime/abi_test.cpp runtime/arguments_test.cpp
  runtime/cuda_test.cpp runtime/dependent_launch_test.cpp runtime/format_arguments_test.cpp
  runtime/norm_and_fake_quant_arguments_test.cpp runtime/process_test.cpp
  runtime/producer_arguments_test.cpp runtime/targets_test.cpp runtime/threads_test.cpp
  support/rig_test.cpp)
target_compile_definitions(halquant_tests PRIVATE HALQUANT_VERSION="${PROJECT_VERSION}")
target_precompile_headers(halquant_tests REUSE_FROM halquant_test_support)
# The header fits only with the same flags, and a library's -fPIC is not a program's -fPIE.
set_target_properties(halquant_test_support halquant_tests PROPERTIES POSITION_INDEPENDENT_CODE OFF)
set_source_files_properties(lowering/division_test.cpp PROPERTIES # has its own loops
  COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

add_library(halquant_c_consumer OBJECT runtime/c_consumer.c)
set_target_properties(halquant_c_consumer PROPERTIES
  C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
target_include_directories(halquant_c_consumer PRIVATE
  "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/runtime/include")
target_link_libraries(halquant_tests PRIVATE halquant_c_consumer)

function(halquant_add_tests program filter)
  target_compile_options(${program} PRIVATE -O0)
  target_link_libraries(${program} PRIVATE halquant_test_support GTest::gtest_main)
  gtest_discover_tests(${program}
    DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" TEST_FILTER "${filter}")
endfunction()

set(shared_answers "*AtFullSize/*")
if(CMAKE_CROSSCOMPILING_EMULATOR)
  include(lowering/arm/emulated.cmake)
  return()
endif()
halquant_add_tests(halquant_tests "-${shared_answers}")

add_executable(halquant_ptx_tests lowering/ptx/kernels_test.cpp lowering/ptx/rules.cpp lowering/ptx/rules_test.cpp)
target_compile_definitions(halquant_ptx_tests PRIVATE HALQUANT_KERNEL_DIR="${HALQUANT_KERNEL_DIR}")
halquant_add_tests(halquant_ptx_tests "*")

find_package(Python REQUIRED COMPONENTS Interpreter)
add_test(NAME Abi.MatchesTheRecord
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/runtime/abi/check.py"
          $<TARGET_FILE:halquant_shared> "${CMAKE_C_COMPILER}")

add_test(NAME Readme.SupportTableFollowsTheManifest
  COMMAND "${CMAKE_COMMAND}" -P "${PROJECT_SOURCE_DIR}/cmake/support_table.cmake")

# In one process, these compute each costly answer once for all targets. Every other test is listed
# by target, and shows which targets were skipped.
add_test(NAME FullSize.OnEachTargetThatCanRun
  COMMAND halquant_tests "--gtest_filter=${shared_answers}")

if(TARGET halquant_ascend_backend)
  add_subdirectory(lowering/ascend)
endif()
if(HALQUANT_BUILD_CLI)
  add_subdirectory(converter/program)
endif()
