add_subdirectory(fixtures)

find_package(nlohmann_json REQUIRED)
alloctrace_test(attach alloctrace_daemon alloctrace_proto alloctrace_symbolizer
  nlohmann_json::nlohmann_json)
target_sources(attach_tests PRIVATE
  ${PROJECT_SOURCE_DIR}/tests/daemon/http/harness.cc ${PROJECT_SOURCE_DIR}/tests/e2e/tracing/traced.cc)
target_compile_definitions(attach_tests PRIVATE
  FIXTURE_DIR="${PROJECT_BINARY_DIR}/tests/e2e/tracing/fixtures"
  ATTACH_FIXTURE_DIR="${CMAKE_CURRENT_BINARY_DIR}/fixtures"
  ON_DEMAND_PROGRAM="$<TARGET_FILE:server_fixture>" PLUGIN_FILE="$<TARGET_FILE:soak_plugin>")
add_dependencies(attach_tests attach_fixtures tracing_fixtures soak_plugin alloctrace alloctraced)
