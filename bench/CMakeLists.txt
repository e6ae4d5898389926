find_package(benchmark REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(halquant_bench
  program/benchmarks.cpp program/main.cpp program/server.cpp program/substitutes.cpp
  program/trials.cpp program/workload_list.cpp)
target_link_libraries(halquant_bench PRIVATE
  halquant_workloads halquant_untuned halquant_kernels benchmark::benchmark
  nlohmann_json::nlohmann_json)
# The tuner's CUDA candidates call the launcher.
target_link_options(halquant_bench PRIVATE "LINKER:--export-dynamic-symbol=halquant_cuda_*")
# The tuner copies it, with Google Benchmark's library, to be run on another machine.
set_target_properties(halquant_bench PROPERTIES BUILD_RPATH "$ORIGIN")
set_source_files_properties(program/server.cpp PROPERTIES COMPILE_OPTIONS -O0) # Nothing in it is timed.

if(TARGET halquant_generator_core)
  add_executable(halquant_autoschedulers EXCLUDE_FROM_ALL
    program/autoschedulers.cpp ../generators/numerics/codecs.cpp)
  target_include_directories(halquant_autoschedulers PRIVATE ../generators)
  target_link_libraries(halquant_autoschedulers PRIVATE halquant_workloads Halide::Halide)
  target_compile_options(halquant_autoschedulers PRIVATE -O0)
  target_compile_definitions(halquant_autoschedulers PRIVATE
    HALIDE_LIBRARY_DIR="$<TARGET_FILE_DIR:Halide::Halide>")
endif()
