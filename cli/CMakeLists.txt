find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

set(digests_file "${PROJECT_SOURCE_DIR}/tests/goldens/digests.txt")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  "${digests_file}" families/families.json families/generic.json)
file(READ "${digests_file}" digests)
file(READ families/families.json families)
file(READ families/generic.json generic)
configure_file(commands/built_in_goldens.cpp.in built_in_goldens.cpp @ONLY)
configure_file(families/built_in_table.cpp.in built_in_table.cpp @ONLY)
set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/built_in_table.cpp"
  PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)

# Everything but the command line, so that the tests can link it.
add_library(halquant_cli_core STATIC
  checkpoint/checkpoint.cpp checkpoint/other_files.cpp checkpoint/output_folder.cpp
  checkpoint/safetensors.cpp
  commands/check.cpp commands/compare.cpp commands/dequantize.cpp commands/goldens.cpp
  commands/info.cpp commands/quantize.cpp
  conversion/band_quantizer.cpp conversion/bands.cpp conversion/conversion.cpp
  conversion/experts.cpp conversion/index.cpp conversion/joins.cpp conversion/plan.cpp
  conversion/recipe.cpp conversion/shard_writer.cpp conversion/step.cpp conversion/workers.cpp
  families/family.cpp families/recognition.cpp families/table.cpp
  io/files.cpp io/interrupt.cpp io/json.cpp io/permissions.cpp io/text.cpp
  reading/band_reader.cpp reading/encodings.cpp reading/source.cpp reading/values.cpp
  report/progress.cpp report/quantization.cpp report/report.cpp
  schemes/compressed_tensors.cpp schemes/scheme.cpp schemes/skip_lists.cpp
  "${CMAKE_CURRENT_BINARY_DIR}/built_in_goldens.cpp"
  "${CMAKE_CURRENT_BINARY_DIR}/built_in_table.cpp")
target_link_libraries(halquant_cli_core
  PUBLIC halquant_workloads
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)

add_executable(halquant_cli main.cpp)
set_target_properties(halquant_cli PROPERTIES OUTPUT_NAME halquant)
target_link_libraries(halquant_cli PRIVATE halquant_cli_core CLI11::CLI11)

# Only two files have long loops. Optimising the rest as hard would only slow the build.
foreach(target halquant_cli_core halquant_cli)
  target_compile_options(${target} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
endforeach()
set_source_files_properties(reading/values.cpp families/table.cpp PROPERTIES COMPILE_OPTIONS -O3)
