# The Python extension and the program, which pip builds through pyproject.toml.
cmake_minimum_required(VERSION 3.28)
project(halquant_python LANGUAGES CXX)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# halquant_ROOT names an installed halquant, whose kernels then need not be generated again.
if(halquant_ROOT)
  find_package(halquant ${SKBUILD_PROJECT_VERSION} EXACT CONFIG REQUIRED
               PATHS "${halquant_ROOT}" NO_DEFAULT_PATH)
  find_program(program halquant PATHS "${halquant_ROOT}/bin" NO_DEFAULT_PATH NO_CACHE REQUIRED)
else()
  set(HALQUANT_BUILD_CLI ON CACHE BOOL "" FORCE)
  add_subdirectory(.. halquant EXCLUDE_FROM_ALL)
  add_custom_target(halquant_program ALL DEPENDS halquant_cli)
  set(program "$<TARGET_FILE:halquant_cli>")
endif()

nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  src/call.cpp src/codes.cpp src/fake_quantization.cpp src/module.cpp src/numpy.cpp src/openmp.cpp
  src/producers.cpp src/quantization.cpp src/tables.cpp src/torch.cpp)
target_include_directories(_native PRIVATE ..) # For two headers in runtime/src.
target_compile_features(_native PRIVATE cxx_std_20)
target_compile_options(_native PRIVATE -Wall -Wextra -Wpedantic -Wshadow)
set_target_properties(_native PROPERTIES CXX_SCAN_FOR_MODULES OFF)
target_link_libraries(_native PRIVATE halquant::halquant_static)
# Not even the C ABI is exported, so another copy of halquant in the process cannot stand in for it.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _native DESTINATION halquant)
install(PROGRAMS "${program}" DESTINATION halquant/_command)
