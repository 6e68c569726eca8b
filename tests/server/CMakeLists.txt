add_executable(server_fixture on_demand.c)
set_target_properties(server_fixture PROPERTIES
  OUTPUT_NAME on_demand RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# Position-independent, so that &malloc is the function in libc and not a stub.
target_compile_options(server_fixture PRIVATE -O1 -g -Wall -Wextra -fno-builtin -fPIE)
target_link_options(server_fixture PRIVATE -pie)

alloctrace_test(server alloctrace_server alloctrace_cli)
target_compile_definitions(server_tests PRIVATE ON_DEMAND_PROGRAM="$<TARGET_FILE:server_fixture>")
add_dependencies(server_tests server_fixture alloctraced alloctrace)
