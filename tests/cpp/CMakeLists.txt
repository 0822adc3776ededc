file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(sorus_tests ${test_sources})
# The tests' own code needs no speed, and GoogleTest's macros are slow to optimise.
target_compile_options(sorus_tests PRIVATE -O0)
target_link_libraries(sorus_tests PRIVATE sorus_objects GTest::gtest_main)
target_precompile_headers(sorus_tests PRIVATE <gtest/gtest.h>)
add_test(NAME sorus_tests COMMAND sorus_tests)

# Programs that the Python tests run. They see only the public headers.
add_executable(sorus_peer programs/peer.cpp)
add_executable(fashion_mnist ${PROJECT_SOURCE_DIR}/examples/cpp/fashion_mnist.cpp)
add_executable(fine_tune ${PROJECT_SOURCE_DIR}/examples/cpp/fine_tune.cpp)
foreach(program sorus_peer fashion_mnist fine_tune)
  target_compile_options(${program} PRIVATE -O0)
  target_link_libraries(${program} PRIVATE sorus)
  add_dependencies(sorus_tests ${program})
endforeach()
