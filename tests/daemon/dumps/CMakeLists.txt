# As a distribution builds: optimised, and without frame pointers.
foreach(bits 32 64)
  add_executable(victim${bits} fixtures/victim.c)
  set_target_properties(victim${bits} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(victim${bits} PRIVATE -m${bits} -O2 -g -D_GNU_SOURCE -Wall -Wextra
    -fomit-frame-pointer -fno-builtin -fno-optimize-sibling-calls)
  target_link_options(victim${bits} PRIVATE -m${bits})
endforeach()
target_link_options(victim32 PRIVATE -no-pie) # which would be loaded in the middle of the space

find_package(nlohmann_json REQUIRED)
alloctrace_test(postmortem alloctrace_daemon alloctrace_report GTest::gtest_main
  nlohmann_json::nlohmann_json)
target_compile_definitions(postmortem_tests PRIVATE
  VICTIM_32="$<TARGET_FILE:victim32>" VICTIM_64="$<TARGET_FILE:victim64>")
add_dependencies(postmortem_tests victim32 victim64 alloctraced alloctrace)
