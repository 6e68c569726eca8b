add_executable(future_python fixtures/future_python.c)
set_target_properties(future_python PROPERTIES ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY fixtures)

find_package(nlohmann_json REQUIRED)
alloctrace_test(runtimes alloctrace_daemon alloctrace_proto alloctrace_symbolizer
  nlohmann_json::nlohmann_json)
add_dependencies(runtimes_tests future_python)
target_sources(runtimes_tests PRIVATE
  ${PROJECT_SOURCE_DIR}/tests/daemon/http/harness.cc ${PROJECT_SOURCE_DIR}/tests/e2e/tracing/traced.cc)
target_compile_definitions(runtimes_tests PRIVATE
  FIXTURE_DIR="${CMAKE_CURRENT_BINARY_DIR}/fixtures" SCRIPT_DIR="${CMAKE_CURRENT_SOURCE_DIR}/fixtures"
  ON_DEMAND_PROGRAM="$<TARGET_FILE:server_fixture>")
add_dependencies(runtimes_tests alloctrace alloctraced alloctrace_sampler)
