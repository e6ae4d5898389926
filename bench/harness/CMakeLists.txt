# What the program, the tests and the benchmarks need around the library.
add_library(halquant_harness STATIC ascend.cpp cuda.cpp memory.cpp)
target_include_directories(halquant_harness PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(halquant_harness PUBLIC halquant::halquant halquant_cann ${CMAKE_DL_LIBS})

# The built-in workloads and their timing, for the benchmarks and `halquant check`.
add_library(halquant_workloads STATIC
  ascend_device.cpp cpu_copies.cpp cpu_device.cpp cuda_device.cpp device.cpp dynamic_operators.cpp
  measurement.cpp operators.cpp patterns.cpp runner.cpp scheme.cpp serving_operators.cpp
  static_operators.cpp thread_pool.cpp workloads.cpp)
target_link_libraries(halquant_workloads PUBLIC halquant_harness Threads::Threads)
