add_subdirectory(fixtures)

find_package(nlohmann_json REQUIRED)
alloctrace_test(cli alloctrace_proto nlohmann_json::nlohmann_json ZLIB::ZLIB GTest::gtest_main)
target_sources(cli_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/e2e/tracing/traced.cc)
target_compile_definitions(cli_tests PRIVATE FIXTURE_DIR="${CMAKE_CURRENT_BINARY_DIR}/fixtures")
add_dependencies(cli_tests cli_fixtures alloctrace alloctrace_sampler)
