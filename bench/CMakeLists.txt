find_package(benchmark REQUIRED)

add_executable(halquant_bench main.cpp)
target_link_libraries(halquant_bench PRIVATE halquant_workloads benchmark::benchmark)
