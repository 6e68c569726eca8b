find_package(nlohmann_json REQUIRED)
alloctrace_test(runtimes alloctrace_daemon alloctrace_proto alloctrace_symbolizer
  nlohmann_json::nlohmann_json)
target_sources(runtimes_tests PRIVATE
  ${PROJECT_SOURCE_DIR}/tests/daemon/http/harness.cc ${PROJECT_SOURCE_DIR}/tests/e2e/tracing/traced.cc)
target_compile_definitions(runtimes_tests PRIVATE
  FIXTURE_DIR="${CMAKE_CURRENT_BINARY_DIR}/fixtures" SCRIPT_DIR="${CMAKE_CURRENT_SOURCE_DIR}/fixtures"
  ON_DEMAND_PROGRAM="$<TARGET_FILE:server_fixture>")
add_dependencies(runtimes_tests alloctrace alloctraced alloctrace_sampler)
