add_executable(hoarder hoarder.c)
set_target_properties(hoarder PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(hoarder PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(hoarder PRIVATE -O1 -g -Wall -Wextra -fno-builtin -fomit-frame-pointer)

alloctrace_guest_test(systemd alloctrace_proto GTest::gtest_main)
target_compile_definitions(systemd_tests PRIVATE HOARDER_PROGRAM="$<TARGET_FILE:hoarder>")
add_dependencies(systemd_tests hoarder alloctrace alloctraced)
