add_subdirectory(fixtures)

alloctrace_test(leaks alloctrace_proto GTest::gtest_main)
target_sources(leaks_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/e2e/tracing/traced.cc)
target_compile_definitions(leaks_tests PRIVATE FIXTURE_DIR="${CMAKE_CURRENT_BINARY_DIR}/fixtures")
add_dependencies(leaks_tests leaks_fixtures alloctrace)
