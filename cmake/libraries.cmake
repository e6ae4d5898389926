# The libraries that users link. Both hold one object, in which the runtime and the kernels are
# already linked and every symbol but the C ABI's is local. Hidden visibility would not do that for
# the static library: a hidden symbol can still clash with, or be replaced by, another library's.

# Walks all that `target` links. The project's own libraries go to `archives`, and the others to
# `halquant_system_libraries` and `link_dirs`.
function(halquant_collect_libraries target)
  get_property(type TARGET ${target} PROPERTY TYPE)
  get_property(dirs TARGET ${target} PROPERTY INTERFACE_LINK_DIRECTORIES)
  get_property(needed TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
  if(type STREQUAL "STATIC_LIBRARY")
    list(APPEND archives ${target})
  endif()
  list(APPEND link_dirs ${dirs})
  list(TRANSFORM needed REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1")
  foreach(library IN LISTS needed)
    if(TARGET "${library}" AND NOT library IN_LIST archives)
      halquant_collect_libraries(${library})
    elseif(NOT TARGET "${library}" AND library MATCHES "^[a-z]")
      list(APPEND halquant_system_libraries ${library})
    endif()
  endforeach()
  return(PROPAGATE archives halquant_system_libraries link_dirs)
endfunction()

set(archives "")
set(link_dirs "")
set(halquant_system_libraries stdc++ m pthread) # Named, so that a C compiler can link them.
halquant_collect_libraries(halquant)
list(TRANSFORM archives REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archive_files)

set(package_dir "${PROJECT_BINARY_DIR}/package")
set(object "${package_dir}/halquant.o")
file(MAKE_DIRECTORY "${package_dir}")
# Dissolving the section groups keeps a program's linker from trading our inline functions, which
# are local by then, for its own copies.
add_custom_command(
  OUTPUT "${object}"
  COMMAND "${CMAKE_LINKER}" --relocatable --force-group-allocation -o "${object}"
          --whole-archive ${archive_files}
  COMMAND "${CMAKE_OBJCOPY}" --wildcard --keep-global-symbol=hq_* "${object}"
  DEPENDS ${archives}
  COMMENT "Linking the runtime and the kernels into one object"
  VERBATIM)
add_custom_target(halquant_object DEPENDS "${object}")

add_library(halquant_shared SHARED "${object}")
add_library(halquant_static STATIC "${object}")
add_library(halquant::halquant_static ALIAS halquant_static)
add_custom_target(halquant_libraries)
add_dependencies(halquant_libraries halquant_shared halquant_static)

foreach(library IN ITEMS halquant_shared halquant_static)
  add_dependencies(${library} halquant_object)
  target_link_libraries(${library} PRIVATE ${halquant_system_libraries})
  target_compile_features(${library} INTERFACE cxx_std_20) # For halquant.hpp.
  target_link_directories(${library} PUBLIC ${link_dirs})
  target_include_directories(${library} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>")
  set_target_properties(${library} PROPERTIES
    OUTPUT_NAME halquant LINKER_LANGUAGE C
    ARCHIVE_OUTPUT_DIRECTORY "${package_dir}" LIBRARY_OUTPUT_DIRECTORY "${package_dir}")
endforeach()

# The ABI only ever grows, so the name that programs record never changes.
set_target_properties(halquant_shared PROPERTIES
  EXPORT_NAME halquant VERSION ${PROJECT_VERSION} SOVERSION 0)
# The pool's threads are never joined, so dlclose() must leave their code in place.
target_link_options(halquant_shared PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)
