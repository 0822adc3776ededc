file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(sorus_tests ${test_sources})
target_include_directories(sorus_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
# The tests' own code needs no speed, and GoogleTest's macros are slow to optimise.
target_compile_options(sorus_tests PRIVATE -O0)
target_link_libraries(sorus_tests PRIVATE sorus GTest::gtest_main)
add_test(NAME sorus_tests COMMAND sorus_tests)
