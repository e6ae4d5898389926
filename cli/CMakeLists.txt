find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

set(digests_file "${PROJECT_SOURCE_DIR}/tests/goldens/digests.txt")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  "${digests_file}" families/families.json families/generic.json)
file(READ "${digests_file}" digests)
file(READ families/families.json families)
file(READ families/generic.json generic)
configure_file(built_in_goldens.cpp.in built_in_goldens.cpp @ONLY)
configure_file(families/built_in_table.cpp.in built_in_table.cpp @ONLY)
set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/built_in_table.cpp"
  PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)

# Everything but the command line, so that the tests can link it.
add_library(halquant_cli_core STATIC
  band_quantizer.cpp bands.cpp check.cpp checkpoint.cpp compare.cpp conversion.cpp dequantize.cpp
  files.cpp fp8_reader.cpp goldens.cpp index.cpp info.cpp interrupt.cpp json.cpp other_files.cpp
  output_folder.cpp permissions.cpp plan.cpp progress.cpp quantize.cpp report.cpp safetensors.cpp
  shard_writer.cpp skip_lists.cpp text.cpp values.cpp workers.cpp
  families/family.cpp families/recognition.cpp families/table.cpp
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
set_source_files_properties(values.cpp families/table.cpp PROPERTIES COMPILE_OPTIONS -O3)
