# The Ascend targets. A generator of their own writes PTO-ISA source, which bisheng compiles for a
# chip, or an ordinary compiler for a simulation. docs/ascend.md describes the options.

include(GNUInstallDirs)

set(HALQUANT_PTO_INCLUDE_DIR "" CACHE PATH
    "Holds Huawei's pto/pto-inst.hpp. If empty, simulations use the tests' model of it")
set(HALQUANT_PTO_COMPILER "${CMAKE_CXX_COMPILER}" CACHE STRING "Compiles the simulated kernels")
set(HALQUANT_CANN_DIR "$ENV{ASCEND_HOME_PATH}" CACHE PATH "Where CANN is installed")

# None of this is built unless an Ascend target or its tests ask for it.
if(HALQUANT_HOST_BUILD)
  add_executable(generate_for_ascend IMPORTED)
  set_target_properties(generate_for_ascend PROPERTIES
    IMPORTED_LOCATION "${HALQUANT_HOST_BUILD}/generators/generate_for_ascend")
else()
  file(GLOB ascend_sources CONFIGURE_DEPENDS lowering/ascend/*.cpp schedules/ascend/*.cpp)
  add_library(halquant_ascend_backend OBJECT EXCLUDE_FROM_ALL ${ascend_sources})
  target_link_libraries(halquant_ascend_backend PUBLIC halquant_generator_core)
  target_precompile_headers(halquant_ascend_backend REUSE_FROM halquant_generator_core)
  add_executable(generate_for_ascend EXCLUDE_FROM_ALL)
  target_link_libraries(generate_for_ascend PRIVATE halquant_ascend_backend halquant_generator_core)
endif()

# Sets `command` to the compiler and its flags for a target, and `headers` to those of ours it reads.
function(halquant_ascend_compiler target)
  file(GLOB headers "${PROJECT_SOURCE_DIR}/runtime/src/ascend/*.h")
  set(pto "${HALQUANT_PTO_INCLUDE_DIR}")
  if(pto AND NOT EXISTS "${pto}/pto/pto-inst.hpp")
    message(FATAL_ERROR "HALQUANT_PTO_INCLUDE_DIR is ${pto}; it must hold pto/pto-inst.hpp")
  endif()

  if(NOT target_${target}_SIMULATED)
    find_program(HALQUANT_BISHENG bisheng HINTS "${HALQUANT_CANN_DIR}"
                 PATH_SUFFIXES bin compiler/ccec_compiler/bin)
    if(NOT HALQUANT_BISHENG OR NOT EXISTS "${HALQUANT_CANN_DIR}/include/acl/acl.h")
      message(FATAL_ERROR "${target} needs bisheng and acl/acl.h from CANN. Source its set_env.sh "
                          "or set HALQUANT_CANN_DIR; or build ${target}_sim, the simulation.")
    endif()
    if(NOT pto)
      set(pto "${HALQUANT_CANN_DIR}/include")
    endif()
    # As Huawei builds the vector kernels of PTO-ISA's own tests, but never fusing a product and a sum.
    set(a2a3 --cce-aicore-arch=dav-c220-vec -DMEMORY_BASE)
    set(a5 --cce-aicore-arch=dav-c310-vec -DREGISTER_BASE)
    set(command "${HALQUANT_BISHENG}" -xcce -Xhost-start -Xhost-end -std=c++17 -O2
        -Wno-macro-redefined -Wno-ignored-attributes -Wno-unknown-attributes
        -mllvm -cce-aicore-stack-size=0x8000 -mllvm -cce-aicore-function-stack-size=0x8000
        -mllvm -cce-aicore-record-overflow=true -mllvm -cce-aicore-addr-transform
        -mllvm -cce-aicore-dcci-insert-for-scalar=false ${${target_${target}_CHIP}}
        "-I${pto}" "-I${HALQUANT_CANN_DIR}/include")
  elseif(pto)
    # Tiles alias each other, and their integers wrap. With every instruction inlined, a kernel
    # would take ten seconds to compile. An assertion there forbids dividing a float by zero.
    set(command "${HALQUANT_PTO_COMPILER}" -std=c++2b -O1 -D__CPU_SIM -DNDEBUG
        -fno-strict-aliasing -fwrapv -Dalways_inline=noinline -w -isystem "${pto}"
        -D__STDCPP_BFLOAT16_T__ "-I${PROJECT_SOURCE_DIR}/tests/lowering/ascend/huawei")
  else()
    # A kernel only calls the model, which is optimised apart.
    set(model "${PROJECT_SOURCE_DIR}/tests/lowering/ascend/model")
    list(APPEND headers "${model}/pto/pto-inst.hpp" "${model}/machine.h")
    string(COMPARE EQUAL ${target_${target}_CHIP} a5 is_a5)
    set(command "${HALQUANT_PTO_COMPILER}" -std=c++17 -O0 -D__CPU_SIM -Wall -Wextra -Werror
        -Wno-unused-variable -Wno-unused-parameter -DPTO_MODEL_A5=${is_a5} "-I${model}")
  endif()
  set(command ${command} -fPIC -ffp-contract=off "-I${PROJECT_SOURCE_DIR}/runtime/src"
      -isystem "${HALQUANT_HALIDE_INCLUDE_DIR}" PARENT_SCOPE)
  set(headers ${headers} PARENT_SCOPE)
endfunction()

# Compiles the sources of one family together, since PTO-ISA's headers take longer than a kernel.
function(halquant_compile_ascend target family sources)
  halquant_ascend_compiler(${target})
  set(stem "${HALQUANT_KERNEL_DIR}/${target}/${family}")
  list(TRANSFORM sources REPLACE "(.+)" "#include \"\\1\"\n" OUTPUT_VARIABLE lines)
  list(JOIN lines "" text)
  file(CONFIGURE OUTPUT "${stem}.cpp" CONTENT "${text}" @ONLY)
  add_custom_command(
    OUTPUT "${stem}.o"
    COMMAND ${command} -c "${stem}.cpp" -o "${stem}.o"
    DEPENDS "${stem}.cpp" ${sources} ${headers}
    COMMENT "Compiling ${target}/${family}"
    VERBATIM)
  set(target_${target}_OBJECTS ${target_${target}_OBJECTS} "${stem}.o" PARENT_SCOPE)
  if(target STREQUAL "ascend_a2a3_sim" AND HALQUANT_PTO_INCLUDE_DIR)
    halquant_check_device_headers("${stem}" ${sources} ${headers})
  endif()
endfunction()

# Has clang read STEM.cpp with PTO-ISA's real instructions, whose assertions know what A2/A3 takes.
add_custom_target(halquant_check_device_headers)
function(halquant_check_device_headers stem)
  set(pto "${HALQUANT_PTO_INCLUDE_DIR}")
  set(prelude "${PROJECT_SOURCE_DIR}/tests/lowering/ascend/huawei/device_headers.h")
  cmake_path(GET stem FILENAME family)
  add_custom_command(
    OUTPUT "${stem}.checked"
    COMMAND "${HALQUANT_PTO_COMPILER}" -std=c++23 -fsyntax-only -w -D__COSTMODEL -D__NPU_ARCH__=2201
            -DPTO_COMM_NOT_SUPPORTED -D__STDCPP_BFLOAT16_T__
            "-I${PROJECT_SOURCE_DIR}/tests/lowering/ascend/huawei" "-I${pto}/pto/costmodel/stubs"
            "-I${pto}" "-I${PROJECT_SOURCE_DIR}/runtime/src"
            -isystem "${HALQUANT_HALIDE_INCLUDE_DIR}" -include "${prelude}" "${stem}.cpp"
    COMMAND "${CMAKE_COMMAND}" -E touch "${stem}.checked"
    DEPENDS "${stem}.cpp" "${prelude}" ${ARGN}
    COMMENT "Checking ${family} against the device headers"
    VERBATIM)
  target_sources(halquant_check_device_headers PRIVATE "${stem}.checked")
endfunction()

# Only bisheng's own link joins the device code of several objects and registers it. So, as in
# PTO-ISA's device tests, a card's kernels are a shared library of their own.
function(halquant_link_for_card target)
  set(name halquant_kernels_${target_${target}_CHIP})
  set(folder "${PROJECT_BINARY_DIR}/package")
  add_custom_command(
    OUTPUT "${folder}/lib${name}.so"
    COMMAND "${HALQUANT_BISHENG}" --cce-fatobj-link -shared -fPIC -Wl,-soname,lib${name}.so
            -o "${folder}/lib${name}.so" ${target_${target}_OBJECTS}
            "-L${HALQUANT_CANN_DIR}/lib64" -lruntime
    DEPENDS ${target_${target}_OBJECTS}
    COMMENT "Linking the kernels of ${target}"
    VERBATIM)
  add_library(halquant_${target} INTERFACE "${folder}/lib${name}.so")
  # CMake would not export a plain path inside the checkout, where the tests' stand-in is.
  target_link_directories(halquant_${target} INTERFACE "$<BUILD_INTERFACE:${folder}>"
    "$<INSTALL_INTERFACE:${CMAKE_INSTALL_LIBDIR}>" "$<1:${HALQUANT_CANN_DIR}/lib64>")
  target_link_libraries(halquant_${target} INTERFACE ${name} runtime ascendcl)
  set_property(GLOBAL APPEND PROPERTY HALQUANT_CARD_LIBRARIES "${folder}/lib${name}.so")
  target_compile_definitions(halquant_cann INTERFACE HALQUANT_WITH_CANN)
  target_include_directories(halquant_cann SYSTEM INTERFACE "${HALQUANT_CANN_DIR}/include")
endfunction()

# For the sources that call AscendCL in a build for a card.
add_library(halquant_cann INTERFACE)

file(GLOB model_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/tests/lowering/ascend/model/*.cpp")
add_library(halquant_pto_model STATIC EXCLUDE_FROM_ALL ${model_sources})
target_include_directories(halquant_pto_model PUBLIC "${PROJECT_SOURCE_DIR}/tests/lowering/ascend/model")
# Most of the suite's time goes into its loops, and it runs only where it is built.
target_compile_options(halquant_pto_model PRIVATE -fno-strict-aliasing -fno-math-errno
  -fno-trapping-math $<$<NOT:$<BOOL:${CMAKE_CROSSCOMPILING}>>:-march=native>)
set_target_properties(halquant_pto_model PROPERTIES POSITION_INDEPENDENT_CODE ON)
