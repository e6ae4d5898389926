# A project of its own, because libFuzzer needs Clang. scripts/suites/fuzz.sh builds and runs it.
cmake_minimum_required(VERSION 3.28)
project(halquant_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
add_compile_options(-Wall -Wextra -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS
                    -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)

find_package(nlohmann_json REQUIRED)

cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../../..")
set(sources checkpoint/safetensors.cpp io/files.cpp io/interrupt.cpp io/json.cpp io/text.cpp)
list(TRANSFORM sources PREPEND "${root}cli/")
add_library(readers STATIC ${sources})
target_include_directories(readers PUBLIC "${root}")
target_link_libraries(readers PUBLIC nlohmann_json::nlohmann_json)

foreach(reader safetensors json)
  add_executable(fuzz_${reader} ${reader}.cpp)
  target_link_libraries(fuzz_${reader} PRIVATE readers)
endforeach()
