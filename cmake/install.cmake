# What `cmake --install` puts under a prefix. The tree holds no absolute path, so it can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(HALQUANT_BUILD_CLI)
  # scripts/run leaves a program in its place that has only this machine's targets.
  install(CODE "execute_process(COMMAND \"${CMAKE_COMMAND}\" --build \"${PROJECT_BINARY_DIR}\"
                                --target halquant_cli COMMAND_ERROR_IS_FATAL ANY)"
          COMPONENT program)
  install(TARGETS halquant_cli COMPONENT program)
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME libraries)
install(DIRECTORY runtime/include/halquant TYPE INCLUDE)
install(TARGETS halquant_shared halquant_static EXPORT halquant
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")

get_property(card_libraries GLOBAL PROPERTY HALQUANT_CARD_LIBRARIES)
if(card_libraries)
  install(FILES ${card_libraries} TYPE LIB)
  set_property(TARGET halquant_shared PROPERTY INSTALL_RPATH $ORIGIN)
  if(HALQUANT_BUILD_CLI)
    file(RELATIVE_PATH lib_dir "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
    set_property(TARGET halquant_cli PROPERTY INSTALL_RPATH "$ORIGIN/${lib_dir}")
  endif()
endif()

set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/halquant")
install(EXPORT halquant NAMESPACE halquant:: FILE halquant-config.cmake DESTINATION "${config_dir}")
write_basic_package_version_file(package/halquant-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/package/halquant-config-version.cmake"
        DESTINATION "${config_dir}")

file(RELATIVE_PATH pc_to_include_dir
     "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN halquant_system_libraries " -l" pc_system_libraries)
configure_file(cmake/halquant.pc.in package/halquant.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/package/halquant.pc"
        DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
