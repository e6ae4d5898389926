if(NOT TARGET halquant_cli)
  return()
endif()

find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(halquant_cli_tests
  check_test.cpp fixture.cpp quantize_test.cpp refusal_test.cpp safetensors_test.cpp)
target_link_libraries(halquant_cli_tests PRIVATE halquant_cli_core GTest::gmock GTest::gtest_main)
target_compile_definitions(halquant_cli_tests
  PRIVATE HALQUANT_PROGRAM="$<TARGET_FILE:halquant_cli>")
target_compile_options(halquant_cli_tests PRIVATE -O0)
add_dependencies(halquant_cli_tests halquant_cli)
gtest_discover_tests(halquant_cli_tests TEST_PREFIX cli. DISCOVERY_MODE PRE_TEST)

# Preloaded into the program by the tests in tests/converter.
add_library(halquant_faults MODULE ../faults.cpp)
target_link_libraries(halquant_faults PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(halquant_faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

# tests/converter/fuzz builds these with Clang. Here they only get the compile commands that clang-tidy needs.
add_library(halquant_fuzz_sources OBJECT EXCLUDE_FROM_ALL ../fuzz/json.cpp ../fuzz/safetensors.cpp)
target_link_libraries(halquant_fuzz_sources PRIVATE halquant_cli_core)
