add_subdirectory(fixtures)

alloctrace_test(cli alloctrace_proto ZLIB::ZLIB GTest::gtest_main)
target_sources(cli_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/e2e/tracing/traced.cc)
target_compile_definitions(cli_tests PRIVATE FIXTURE_DIR="${CMAKE_CURRENT_BINARY_DIR}/fixtures")
add_dependencies(cli_tests cli_fixtures alloctrace alloctrace_sampler)
