add_subdirectory(fixtures)

find_package(nlohmann_json REQUIRED)
alloctrace_test(sampler alloctrace_daemon alloctrace_report alloctrace_symbolizer
  nlohmann_json::nlohmann_json GTest::gtest_main)
target_sources(sampler_tests PRIVATE arch/${CMAKE_SYSTEM_PROCESSOR}/usdt_operands_test.cc
  ${PROJECT_SOURCE_DIR}/tests/daemon/http/harness.cc
  ${PROJECT_SOURCE_DIR}/tests/e2e/tracing/traced.cc)
target_compile_definitions(sampler_tests PRIVATE
  FIXTURE_DIR="${CMAKE_CURRENT_BINARY_DIR}/fixtures"
  SAMPLER_LIBRARY="$<TARGET_FILE:alloctrace_sampler>"
  ON_DEMAND_PROGRAM="$<TARGET_FILE:server_fixture>")
add_dependencies(sampler_tests sampler_fixtures alloctrace_sampler alloctraced alloctrace)
