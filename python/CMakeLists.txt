find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_C NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_include_directories(_C PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_C PRIVATE sorus)
# Beside the package's source, so that `PYTHONPATH=python` runs a build in place.
set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/sorus)
