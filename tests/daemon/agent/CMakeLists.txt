set(fixtures ${CMAKE_CURRENT_BINARY_DIR}/fixtures)

add_executable(agent_fixture fixtures/drill.cc)
set_target_properties(agent_fixture PROPERTIES
  OUTPUT_NAME drill RUNTIME_OUTPUT_DIRECTORY ${fixtures})
target_compile_options(agent_fixture PRIVATE -O1 -g -Wall -Wextra -fno-builtin)

add_executable(late_calloc fixtures/late_calloc.c)
set_target_properties(late_calloc PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${fixtures})
target_compile_options(late_calloc PRIVATE -O1 -g -Wall -Wextra)

# The cache is that of the tracing fixtures, which holds the compiled runtime.
set(go_state ${PROJECT_BINARY_DIR}/tests/e2e/tracing/fixtures)
add_custom_command(OUTPUT ${fixtures}/leaker_go DEPENDS fixtures/leaker.go
  COMMAND ${CMAKE_COMMAND} -E env GOCACHE=${go_state}/go-cache GOPATH=${go_state}/go-path
    CGO_ENABLED=0 /usr/bin/go build -o ${fixtures}/leaker_go fixtures/leaker.go
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)
add_custom_target(agent_go_fixture DEPENDS ${fixtures}/leaker_go)

alloctrace_test(agent alloctrace_daemon alloctrace_proto alloctrace_symbolizer)
target_sources(agent_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/engine/fake_source.cc
  ${PROJECT_SOURCE_DIR}/tests/daemon/http/harness.cc ${PROJECT_SOURCE_DIR}/tests/e2e/tracing/traced.cc)
target_compile_definitions(agent_tests PRIVATE
  FIXTURE_DIR="${fixtures}" ON_DEMAND_PROGRAM="$<TARGET_FILE:server_fixture>"
  SAMPLER_LIBRARY="$<TARGET_FILE:alloctrace_sampler>")
add_dependencies(agent_tests agent_fixture agent_go_fixture late_calloc alloctrace_sampler
  alloctraced alloctrace)
