# cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH=<where Sorus is installed>
cmake_minimum_required(VERSION 3.24)
project(fashion_mnist LANGUAGES CXX)

find_package(sorus REQUIRED)

add_executable(fashion_mnist fashion_mnist.cpp)
target_link_libraries(fashion_mnist PRIVATE sorus::sorus)

add_executable(fine_tune fine_tune.cpp)
target_link_libraries(fine_tune PRIVATE sorus::sorus)
