# `cmake --install` gives the library, its headers and `find_package(sorus)`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/sorus)
install(TARGETS sorus EXPORT sorus INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/sorus TYPE INCLUDE)
install(FILES LICENSE THIRD_PARTY_LICENSES TYPE DOC)
# All dependencies are private, so the exported target is the whole package.
install(EXPORT sorus NAMESPACE sorus:: FILE sorus-targets.cmake DESTINATION ${package_dir})
file(CONFIGURE OUTPUT sorus-config.cmake CONTENT [[include("${CMAKE_CURRENT_LIST_DIR}/sorus-targets.cmake")]] @ONLY)
write_basic_package_version_file(sorus-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/sorus-config.cmake ${PROJECT_BINARY_DIR}/sorus-config-version.cmake
  DESTINATION ${package_dir})
