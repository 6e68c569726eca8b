add_executable(server_fixture on_demand.c)
set_target_properties(server_fixture PROPERTIES
  OUTPUT_NAME on_demand RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# Position-independent, so that &malloc is the function in libc and not a stub.
target_compile_options(server_fixture PRIVATE -O1 -g -Wall -Wextra -fno-builtin -fPIE)
target_link_options(server_fixture PRIVATE -pie)

add_executable(static_server_fixture on_demand.c)
set_target_properties(static_server_fixture PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(static_server_fixture PRIVATE -O1 -g -Wall -Wextra -fno-builtin)
target_link_options(static_server_fixture PRIVATE -static)

alloctrace_test(server alloctrace_daemon alloctrace_cli)
target_compile_definitions(server_tests PRIVATE ON_DEMAND_PROGRAM="$<TARGET_FILE:server_fixture>"
  STATIC_ON_DEMAND_PROGRAM="$<TARGET_FILE:static_server_fixture>")
add_dependencies(server_tests server_fixture static_server_fixture alloctraced alloctrace)
