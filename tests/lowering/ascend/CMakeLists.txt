# Tests of the back end and of the model. scripts/suites/ascend.sh builds and runs them.
add_executable(halquant_ascend_tests EXCLUDE_FROM_ALL
  lowering_test.cpp model_test.cpp programs.cpp verifier_test.cpp
  "$<FILTER:$<TARGET_OBJECTS:halquant_generator_core>,EXCLUDE,/main\\.cpp>")
target_include_directories(halquant_ascend_tests PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(halquant_ascend_tests PRIVATE
  halquant_ascend_backend operator_quantize halquant_pto_model GTest::gmock GTest::gtest_main)
