# Tests of the back end and of the model. scripts/suites/ascend.sh builds and runs them.
add_executable(halquant_ascend_tests EXCLUDE_FROM_ALL
  cost_test.cpp lowering_test.cpp model_test.cpp programs.cpp verifier_test.cpp
  "$<FILTER:$<TARGET_OBJECTS:halquant_generator_core>,EXCLUDE,/main\\.cpp>")
target_include_directories(halquant_ascend_tests PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(halquant_ascend_tests PRIVATE
  halquant_ascend_backend operator_dequantize operator_quantize operator_rms_norm_quant
  halquant_pto_model GTest::gmock GTest::gtest_main)

# A stand-in for CANN, laid out as that is installed. Its runtime is the model.
set(cann "${PROJECT_BINARY_DIR}/cann")
add_library(halquant_cann_runtime SHARED EXCLUDE_FROM_ALL $<TARGET_OBJECTS:halquant_pto_model>)
add_library(halquant_cann_acl SHARED EXCLUDE_FROM_ALL cann/acl.cpp)
target_include_directories(halquant_cann_acl PRIVATE cann/include)
set_target_properties(halquant_cann_runtime PROPERTIES OUTPUT_NAME runtime LINKER_LANGUAGE CXX)
set_target_properties(halquant_cann_acl PROPERTIES OUTPUT_NAME ascendcl)
set_target_properties(halquant_cann_runtime halquant_cann_acl PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${cann}/lib64")
add_custom_target(halquant_cann_stand_in
  COMMAND "${CMAKE_COMMAND}" -E copy_directory_if_different cann "${cann}"
  COMMAND "${CMAKE_COMMAND}" -E copy_directory_if_different model "${cann}/include"
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  DEPENDS halquant_cann_runtime halquant_cann_acl
  VERBATIM)
