# The Ascend targets. A generator of their own writes PTO-ISA source, which bisheng compiles for a
# chip, or an ordinary compiler for a simulation. docs/ascend.md describes the options.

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
    # would take ten seconds to compile.
    set(command "${HALQUANT_PTO_COMPILER}" -std=c++20 -O1 -D__CPU_SIM -fno-strict-aliasing
        -fwrapv -Dalways_inline=noinline -w -isystem "${pto}")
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
endfunction()

# Gives the library of a target what its kernels call.
function(halquant_link_ascend target)
  if(NOT target_${target}_SIMULATED)
    target_link_directories(halquant_${target} INTERFACE "${HALQUANT_CANN_DIR}/lib64")
    target_link_libraries(halquant_${target} INTERFACE runtime ascendcl)
    target_compile_definitions(halquant_kernels INTERFACE HALQUANT_WITH_CANN)
    target_include_directories(halquant_kernels SYSTEM INTERFACE "${HALQUANT_CANN_DIR}/include")
  elseif(NOT HALQUANT_PTO_INCLUDE_DIR)
    target_link_libraries(halquant_${target} INTERFACE halquant_pto_model)
  endif()
endfunction()

add_library(halquant_pto_model STATIC EXCLUDE_FROM_ALL
  "${PROJECT_SOURCE_DIR}/tests/lowering/ascend/model/core.cpp"
  "${PROJECT_SOURCE_DIR}/tests/lowering/ascend/model/machine.cpp")
target_include_directories(halquant_pto_model PUBLIC "${PROJECT_SOURCE_DIR}/tests/lowering/ascend/model")
# Most of the suite's time goes into its loops, and it runs only where it is built.
target_compile_options(halquant_pto_model PRIVATE -fno-strict-aliasing -fno-math-errno
  -fno-trapping-math $<$<NOT:$<BOOL:${CMAKE_CROSSCOMPILING}>>:-march=native>)
set_target_properties(halquant_pto_model PROPERTIES POSITION_INDEPENDENT_CODE ON)
