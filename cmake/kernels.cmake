# Expands generators/manifest.cmake into
#  - a generator program for each operator, so that a change to one regenerates that one alone;
#  - a static library of kernels for each target, all gathered in `halquant_kernels`;
#  - kernels.inc, the table of targets and kernels;
#  - signatures/OPERATOR.h, the struct of its kernels' arguments;
#  - for the benchmark and the tuner, `halquant_untuned` and commands.tsv.
include("${CMAKE_CURRENT_LIST_DIR}/tuned.cmake")

set(HALQUANT_TARGETS "all" CACHE STRING
    "A list of the targets to build, in which `all` stands for all but Ascend's")
set(HALQUANT_KERNEL_DIR "${PROJECT_BINARY_DIR}/kernels" CACHE INTERNAL "Generated objects and PTX")

set(halquant_known_targets "")
set(halquant_built_targets "")
set(halquant_operators "")
set(halquant_table "")
set(halquant_commands "")
set(halquant_untuned_objects "")

macro(halquant_target name)
  cmake_parse_arguments(target_${name} "SIMULATED;WIDEST_ONLY"
                        "SCHEDULE;HALIDE;SM;EXTENDS;CHIP;VERIFIED" "FOR" ${ARGN})
  list(APPEND halquant_known_targets ${name})
  if(("all" IN_LIST HALQUANT_TARGETS AND NOT target_${name}_CHIP)
     OR "${name}" IN_LIST HALQUANT_TARGETS)
    list(APPEND halquant_built_targets ${name})
    string(APPEND halquant_table "HQ_TARGET(${name})\n")
    file(MAKE_DIRECTORY "${HALQUANT_KERNEL_DIR}/${name}")
    set(target_${name}_OBJECTS "")
    halquant_read_tuned(${name})
  endif()
endmacro()

function(halquant_generator operator)
  if(TARGET generate_${operator})
    return()
  elseif(HALQUANT_HOST_BUILD)
    add_executable(generate_${operator} IMPORTED)
    set_target_properties(generate_${operator} PROPERTIES
      IMPORTED_LOCATION "${HALQUANT_HOST_BUILD}/generators/generate_${operator}")
  else()
    add_library(operator_${operator} OBJECT ops/${operator}.cpp)
    target_link_libraries(operator_${operator} PRIVATE halquant_generator_core)
    target_precompile_headers(operator_${operator} REUSE_FROM halquant_generator_core)
    add_executable(generate_${operator})
    target_link_libraries(generate_${operator} PRIVATE operator_${operator} halquant_generator_core)
    target_link_libraries(generate_for_ascend PRIVATE operator_${operator})
    add_dependencies(halquant_generators generate_${operator})
  endif()
endfunction()

# Runs the generator of the kernel that halquant_kernel() is expanding.
macro(halquant_generate symbol stem extensions)
  set(files ${extensions})
  list(TRANSFORM files PREPEND "${stem}")
  file(RELATIVE_PATH shown "${HALQUANT_KERNEL_DIR}" "${stem}")
  add_custom_command(
    OUTPUT ${files}
    COMMAND ${generator} ${arg_OPERATOR} ${symbol} "${stem}" ${parameters} ${ARGN}
    DEPENDS ${generator}
    COMMENT "Generating ${shown}"
    VERBATIM)
endmacro()

# One kernel of the family that halquant_family() is expanding.
macro(halquant_kernel target input output class)
  string(REGEX REPLACE "_unaligned$" "" max_width "${class}")
  string(REPLACE "any" "0" max_width "${max_width}")
  set(aligned false)
  if(target_${target}_SCHEDULE STREQUAL "cuda" AND NOT "${class}" MATCHES "_unaligned$")
    set(aligned true)
  endif()

  set(kernel "${family}_${input}_to_${output}_${class}")
  set(stem "${HALQUANT_KERNEL_DIR}/${target}/${kernel}")
  set(generator generate_${arg_OPERATOR})
  set(parameters ${target_${target}_HALIDE} input=${input} output=${output} max_width=${max_width}
                 aligned=${aligned} ${arg_PARAMETERS})
  set(extensions .o)
  if(target_${target}_SM)
    list(APPEND parameters sm=${target_${target}_SM})
    list(APPEND extensions .ptx)
  elseif(target_${target}_CHIP)
    set(generator generate_for_ascend)
    list(APPEND parameters chip=${target_${target}_CHIP})
    set(extensions .cpp)
  endif()
  string(JOIN "\t" command ${target} ${kernel} "$<TARGET_FILE:${generator}>" ${arg_OPERATOR}
         ${parameters})
  string(APPEND halquant_commands "${command}\n")

  halquant_tuning(${target} ${kernel} knobs tasks)
  set(owner "${target_${target}_EXTENDS}")
  halquant_tuning("${owner}" ${kernel} owners_knobs owners_tasks)
  if(NOT owner IN_LIST halquant_built_targets OR "${input}" IN_LIST target_${target}_FOR
     OR "${output}" IN_LIST target_${target}_FOR OR NOT knobs STREQUAL owners_knobs)
    set(owner ${target})
    halquant_generate(halquant_${target}_${kernel} "${stem}" "${extensions}" ${knobs})
    if(target_${target}_CHIP)
      list(APPEND ascend_sources "${stem}.cpp")
    else()
      list(APPEND target_${target}_OBJECTS "${stem}.o")
    endif()
  endif()

  if((knobs OR tasks) AND NOT target_${target}_CHIP)
    set(symbol halquant_untuned_${target}_${kernel})
    set(stem "${HALQUANT_KERNEL_DIR}/untuned/${target}_${kernel}")
    halquant_generate(${symbol} "${stem}" "${extensions}")
    list(APPEND halquant_untuned_objects "${stem}.o")
    string(APPEND halquant_table "HQ_UNTUNED(${target}, \"${kernel}\", ${symbol}_argv)\n")
  endif()

  string(TOUPPER "HQ_${input}, HQ_${output}" dtypes)
  string(APPEND halquant_table "HQ_KERNEL(${target}, ${family}, ${dtypes}, ${max_width}, "
         "${aligned}, ${tasks}, \"${kernel}\", halquant_${owner}_${kernel}_argv)\n")
endmacro()

# A family may be given in several calls, each a product of inputs, outputs and classes.
function(halquant_family family)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SHORTCUT" "OPERATOR"
                        "INPUTS;OUTPUTS;PARAMETERS;cpu;cuda;ascend;${halquant_known_targets}")
  halquant_generator(${arg_OPERATOR})
  list(APPEND halquant_operators ${arg_OPERATOR})
  if(NOT halquant_table MATCHES "HQ_FAMILY\\(${family}\\)")
    string(APPEND halquant_table "HQ_FAMILY(${family})\n")
  endif()

  set(pairs "")
  foreach(input IN LISTS arg_INPUTS)
    set(outputs ${arg_OUTPUTS})
    if(NOT outputs)
      set(outputs ${input})
    endif()
    foreach(output IN LISTS outputs)
      list(APPEND pairs ${input}_to_${output})
      string(JOIN "," variant ${family} input=${input} output=${output} ${arg_PARAMETERS})
      list(APPEND variants_of_${arg_OPERATOR} ${variant})
    endforeach()
  endforeach()

  foreach(target IN LISTS halquant_built_targets)
    set(ascend_sources "")
    set(classes ${arg_${target_${target}_SCHEDULE}})
    if(arg_${target})
      set(classes ${arg_${target}})
    elseif(target_${target}_WIDEST_ONLY)
      list(GET classes -1 classes)
    endif()
    foreach(pair IN LISTS pairs)
      string(REPLACE "_to_" ";" pair ${pair})
      foreach(class IN LISTS classes)
        halquant_kernel(${target} ${pair} ${class})
      endforeach()
    endforeach()
    if(ascend_sources)
      list(GET pairs 0 first)
      halquant_compile_ascend(${target} ${family}_from_${first} "${ascend_sources}")
    endif()
    set(target_${target}_OBJECTS "${target_${target}_OBJECTS}" PARENT_SCOPE)
  endforeach()
  return(PROPAGATE halquant_table halquant_commands halquant_untuned_objects halquant_operators
         variants_of_${arg_OPERATOR})
endfunction()

# The runtime is compiled again only if a header's text changes.
function(halquant_add_signatures)
  list(REMOVE_DUPLICATES halquant_operators)
  file(MAKE_DIRECTORY "${HALQUANT_KERNEL_DIR}/signatures")
  set(headers "")
  foreach(operator IN LISTS halquant_operators)
    set(header "${HALQUANT_KERNEL_DIR}/signatures/${operator}.h")
    add_custom_command(
      OUTPUT "${header}"
      COMMAND generate_${operator} --signature ${operator} "${header}.new" ${variants_of_${operator}}
      COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${header}.new" "${header}"
      DEPENDS generate_${operator}
      COMMENT "Generating signatures/${operator}.h"
      VERBATIM)
    list(APPEND headers "${header}")
  endforeach()
  add_custom_target(halquant_signatures DEPENDS ${headers})
endfunction()

function(halquant_finish_manifest)
  foreach(target IN LISTS HALQUANT_TARGETS)
    if(NOT target STREQUAL "all" AND NOT target IN_LIST halquant_known_targets)
      message(FATAL_ERROR "HALQUANT_TARGETS names ${target}; choose from ${halquant_known_targets}")
    endif()
  endforeach()

  halquant_add_signatures()
  add_library(halquant_kernels INTERFACE)
  add_dependencies(halquant_kernels halquant_signatures)
  target_include_directories(halquant_kernels INTERFACE "${HALQUANT_KERNEL_DIR}")
  foreach(target IN LISTS halquant_built_targets)
    halquant_check_tuned(${target} "${halquant_table}")
    target_link_libraries(halquant_kernels INTERFACE halquant_${target})
    if(target_${target}_CHIP AND NOT target_${target}_SIMULATED)
      halquant_link_for_card(${target})
      continue()
    endif()
    add_library(halquant_${target} STATIC ${target_${target}_OBJECTS})
    set_target_properties(halquant_${target} PROPERTIES LINKER_LANGUAGE C)
    if(target_${target}_SM)
      target_link_libraries(halquant_${target} INTERFACE halquant)  # For the launcher.
    elseif(target_${target}_CHIP AND NOT HALQUANT_PTO_INCLUDE_DIR)
      target_link_libraries(halquant_${target} INTERFACE halquant_pto_model)
    endif()
  endforeach()

  # The tuned kernels again, with their default knobs.
  file(MAKE_DIRECTORY "${HALQUANT_KERNEL_DIR}/untuned")
  if(halquant_untuned_objects)
    add_library(halquant_untuned STATIC EXCLUDE_FROM_ALL ${halquant_untuned_objects})
    set_target_properties(halquant_untuned PROPERTIES LINKER_LANGUAGE C)
  else()
    add_library(halquant_untuned INTERFACE)
  endif()
  target_link_libraries(halquant_untuned INTERFACE halquant)
  file(GENERATE OUTPUT "${HALQUANT_KERNEL_DIR}/commands.tsv" CONTENT "${halquant_commands}")

  set(before "// Generated from generators/manifest.cmake.\n")
  set(after "")
  foreach(row IN ITEMS HQ_TARGET HQ_FAMILY HQ_KERNEL HQ_UNTUNED)
    string(APPEND before "#ifndef ${row}\n#define ${row}(...)\n#endif\n")
    string(APPEND after "#undef ${row}\n")
  endforeach()
  file(CONFIGURE OUTPUT "${HALQUANT_KERNEL_DIR}/kernels.inc"
       CONTENT "${before}${halquant_table}${after}" @ONLY)
endfunction()
