# cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH=<where Sorus is installed>
cmake_minimum_required(VERSION 3.24)
project(sorus_examples LANGUAGES CXX)

find_package(sorus REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM program)
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE sorus::sorus)
endforeach()
