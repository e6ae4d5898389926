# What the program, the tests and the benchmarks need around the library.
add_library(halquant_harness STATIC cuda.cpp memory.cpp)
target_include_directories(halquant_harness PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(halquant_harness PUBLIC halquant::halquant ${CMAKE_DL_LIBS})
