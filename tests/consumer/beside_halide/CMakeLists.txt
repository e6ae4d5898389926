# No C++ is enabled: the package alone must bring in what its static library needs.
cmake_minimum_required(VERSION 3.24)
project(beside_halide LANGUAGES C)

find_package(halquant REQUIRED)
include_directories(SYSTEM "${PROJECT_SOURCE_DIR}") # generate.py puts its files here.

# Whole, so that any symbol that both libraries define is an error.
set(ours "$<LINK_LIBRARY:WHOLE_ARCHIVE,halquant::halquant_static>")
set(theirs "$<LINK_LIBRARY:WHOLE_ARCHIVE,${PROJECT_SOURCE_DIR}/ramp.a>")
add_executable(halquant_first main.c)
target_link_libraries(halquant_first PRIVATE "${ours}" "${theirs}")
add_executable(halide_first main.c)
target_link_libraries(halide_first PRIVATE "${theirs}" "${ours}")
