find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

# Takes names from halquant's header, and links none of its code.
add_library(halquant_reference STATIC
  reference/affine.cpp reference/array.cpp reference/codec.cpp reference/dynamic.cpp
  reference/parallel.cpp reference/qat.cpp reference/rms_norm.cpp reference/sum.cpp)
target_include_directories(halquant_reference PUBLIC
  "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/runtime/include")
target_link_libraries(halquant_reference PUBLIC Threads::Threads)

add_library(halquant_test_support STATIC
  support/accuracy.cpp support/arena.cpp support/autograd.cpp support/case.cpp
  support/dynamic_cases.cpp support/fixture.cpp support/goldens.cpp support/guarded_tensor.cpp
  support/matrices.cpp support/outputs.cpp support/patterns.cpp support/random_cases.cpp
  support/refusals.cpp
  support/static_cases.cpp support/static_inputs.cpp support/trial.cpp)
target_link_libraries(halquant_test_support
  PUBLIC halquant_harness halquant_reference GTest::gtest
  PRIVATE nlohmann_json::nlohmann_json)

# Needs only tests/goldens at run time, so it can be copied to a machine with a GPU.
add_executable(halquant_tests
  abi_test.cpp affine_test.cpp arguments_test.cpp blockwise_test.cpp c_consumer.c codecs_test.cpp
  cuda_test.cpp dequantize_test.cpp division_test.cpp fp8_quant_test.cpp goldens_test.cpp
  huge_test.cpp kernels_test.cpp known_faults_test.cpp layouts_test.cpp process_test.cpp
  property_test.cpp pypto_test.cpp qat_test.cpp
  quantize_test.cpp rig_test.cpp rms_norm_test.cpp static_arguments_test.cpp
  static_kernels_test.cpp sums_test.cpp targets_test.cpp threads_test.cpp ascend/runtime_test.cpp)
set_target_properties(halquant_tests PROPERTIES
  C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
target_compile_definitions(halquant_tests PRIVATE HALQUANT_VERSION="${PROJECT_VERSION}")

# The loops over elements are in the libraries above. Optimising the tests would only slow the build.
set_source_files_properties(support/goldens.cpp support/random_cases.cpp support/static_cases.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(division_test.cpp PROPERTIES COMPILE_OPTIONS -O2) # has its own loops
function(halquant_add_tests program filter)
  target_compile_options(${program} PRIVATE -O0)
  target_link_libraries(${program} PRIVATE halquant_test_support GTest::gtest_main)
  gtest_discover_tests(${program}
    DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" TEST_FILTER "${filter}")
endfunction()

set(shared_answers "*AtFullSize/*")
if(CMAKE_CROSSCOMPILING_EMULATOR)
  include(arm/emulated.cmake)
  return()
endif()
halquant_add_tests(halquant_tests "-${shared_answers}")

add_executable(halquant_ptx_tests ptx/kernels_test.cpp ptx/rules.cpp ptx/rules_test.cpp)
target_compile_definitions(halquant_ptx_tests PRIVATE HALQUANT_KERNEL_DIR="${HALQUANT_KERNEL_DIR}")
halquant_add_tests(halquant_ptx_tests "*")

find_package(Python REQUIRED COMPONENTS Interpreter)
add_test(NAME Abi.MatchesTheRecord
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/abi/check.py"
          $<TARGET_FILE:halquant_shared> "${CMAKE_C_COMPILER}")

add_test(NAME Readme.SupportTableFollowsTheManifest
  COMMAND "${CMAKE_COMMAND}" -P "${PROJECT_SOURCE_DIR}/cmake/support_table.cmake")

# In one process, these compute each costly answer once for all targets. Every other test is listed
# by target, and shows which targets were skipped.
add_test(NAME FullSize.OnEachTargetThatCanRun
  COMMAND halquant_tests "--gtest_filter=${shared_answers}")

if(TARGET halquant_ascend_backend)
  add_subdirectory(ascend)
endif()
if(HALQUANT_BUILD_CLI)
  add_subdirectory(cli)
endif()
