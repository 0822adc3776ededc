cmake_minimum_required(VERSION 3.24)
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(sorus VERSION ${version} LANGUAGES CXX)

option(SORUS_PYTHON "Build the Python extension" OFF)
option(SORUS_TESTS "Build the C++ tests" OFF)
option(SORUS_INSTALL "Install the libraries and headers" ${PROJECT_IS_TOP_LEVEL})
option(SORUS_MPI "Build the MPI plug-in, if MPI is installed" ON)
option(SORUS_CUDA "Build the CUDA and NCCL plug-ins, if NVIDIA's headers are found" ON)
set(SORUS_NVIDIA_DIR "" CACHE PATH "A folder into which NVIDIA's wheels have been installed")
option(SORUS_UNITY "Compile several files as one, which halves the build" ON)
set(SORUS_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  # The enclosing project keeps its settings, but nobody wants kernels that are not optimised.
  add_compile_options(-O2 -DNDEBUG)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_program(SORUS_CCACHE ccache)
if(SORUS_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # Without this setting it caches nothing that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${SORUS_CCACHE})
endif()

include(cmake/dependencies.cmake)
include(cmake/embed.cmake)
include(cmake/unity.cmake)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -Wno-psabi)
if(SORUS_SANITIZE)
  add_compile_options(-fsanitize=${SORUS_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${SORUS_SANITIZE})
endif()

# No step spends its time in the cold folders, and they build a third faster with less optimisation. Two folders
# cannot be united: Highway includes a kernel's file once for each instruction set, and ops overload the public names.
file(GLOB_RECURSE separate_sources CONFIGURE_DEPENDS src/backends/cpu/*.cpp src/ops/*.cpp)
file(GLOB_RECURSE cold_sources CONFIGURE_DEPENDS src/backends/cuda/*.cpp src/diagnostics/*.cpp src/distributed/*.cpp
  src/graph/*.cpp src/nn/*.cpp src/onnx/*.cpp)
file(GLOB_RECURSE other_sources CONFIGURE_DEPENDS src/*.cpp)
list(REMOVE_ITEM other_sources ${separate_sources} ${cold_sources})
sorus_unite(cold_sources)
sorus_unite(other_sources)
set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

# Only what include/sorus declares is visible outside a library. The extension module and the tests use the rest, so
# they link these objects themselves.
add_library(sorus_objects OBJECT ${separate_sources} ${other_sources} ${cold_sources})
set_target_properties(sorus_objects PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(sorus_objects PUBLIC include src)
sorus_embed(sorus_objects sorus::diagnostics kTimelineHtml src/diagnostics/page/timeline.html)
sorus_embed(sorus_objects sorus::diagnostics kTimelineCss src/diagnostics/page/timeline.css)
sorus_embed(sorus_objects sorus::diagnostics kTimelineJs src/diagnostics/page/timeline.js)
foreach(name IN ITEMS Prelude Formulas Rows Sort Random Update Windows Attention Summary)
  string(TOLOWER ${name} file)
  sorus_embed(sorus_objects sorus::cuda k${name}Source src/backends/cuda/source/${file}.cuh)
endforeach()
sorus_embed(sorus_objects sorus::cuda kUpdateFactorsSource src/primitives/update_factors.inc)
# Parsing these would take half of the build.
target_precompile_headers(sorus_objects PRIVATE <algorithm> <array> <atomic> <bit> <cmath> <cstring> <functional>
  <limits> <map> <memory> <mutex> <numeric> <optional> <set> <span> <stdexcept> <string> <unordered_map> <unordered_set>
  <variant> <vector>)
# Contraction stays off so that a vector loop and its tail round alike; kernels ask for fused multiply-adds by name.
target_compile_options(sorus_objects PRIVATE -fno-semantic-interposition -fno-math-errno -ffp-contract=off)
# A small op calls the allocator and looks up thread-local state many times, and each call would take one more jump.
target_compile_options(sorus_objects PUBLIC $<$<PLATFORM_ID:Linux>:-fno-plt>)
# Kernels are built for AVX-512, AVX2, NEON and the baseline only.
set(unused_targets "HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128")
if(NOT hwy_VERSION VERSION_EQUAL 1.0.3)
  string(APPEND unused_targets "|(HWY_AVX3-1)")  # later releases keep adding variants of AVX-512, in the lower bits
endif()
target_compile_definitions(sorus_objects PRIVATE SORUS_BUILDING "HWY_DISABLED_TARGETS=(${unused_targets})")
target_link_libraries(sorus_objects PRIVATE hwy::hwy fmt::fmt nlohmann_json::nlohmann_json protozero::protozero
  robin_map::robin_map ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_link_options(sorus_objects INTERFACE LINKER:-Bsymbolic-functions)
endif()

set(sorus_abi ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
add_library(sorus SHARED)
add_library(sorus::sorus ALIAS sorus)
set_target_properties(sorus PROPERTIES SOVERSION ${sorus_abi} INSTALL_RPATH "$ORIGIN")
target_include_directories(sorus INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(sorus INTERFACE cxx_std_20)
target_link_libraries(sorus PRIVATE sorus_objects)
# A missing definition fails the link, unless a sanitizer's runtime comes with the program.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT SORUS_SANITIZE)
  target_link_options(sorus PRIVATE LINKER:--no-undefined)
endif()

set(sorus_plugins)
include(cmake/mpi.cmake)
include(cmake/cuda.cmake)
if(sorus_plugins)
  add_dependencies(sorus ${sorus_plugins})
endif()
if(SKBUILD)
  set_target_properties(sorus PROPERTIES EXCLUDE_FROM_ALL ON)
else()
  include(cmake/static.cmake)
  if(SORUS_INSTALL)
    set_target_properties(sorus PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    include(cmake/install.cmake)
  endif()
endif()
if(SORUS_PYTHON)
  add_subdirectory(python)
endif()
if(SORUS_TESTS)
  enable_testing()
  add_subdirectory(tests/devices)
  add_subdirectory(tests/cpp)
endif()
