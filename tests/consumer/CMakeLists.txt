cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES C CXX)

find_package(halquant 0.1 REQUIRED)

add_executable(quantize_c quantize.c)
set_target_properties(quantize_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(quantize_c PRIVATE halquant::halquant)

add_executable(mxfp4 mxfp4.c)
target_link_libraries(mxfp4 PRIVATE halquant::halquant)

add_executable(quantize_cpp quantize.cpp)
target_link_libraries(quantize_cpp PRIVATE halquant::halquant)
