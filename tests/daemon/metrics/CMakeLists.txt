add_executable(fleet_fixture service.c)
set_target_properties(fleet_fixture PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(fleet_fixture PRIVATE -O1 -g -Wall -Wextra -fno-builtin)

alloctrace_test(fleet alloctrace_daemon)
target_sources(fleet_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/daemon/http/harness.cc)
target_compile_definitions(fleet_tests PRIVATE SERVICE_PROGRAM="$<TARGET_FILE:fleet_fixture>"
  ON_DEMAND_PROGRAM="$<TARGET_FILE:server_fixture>"
  SAMPLER_LIBRARY="$<TARGET_FILE:alloctrace_sampler>")
add_dependencies(fleet_tests fleet_fixture server_fixture alloctrace_sampler alloctraced)
