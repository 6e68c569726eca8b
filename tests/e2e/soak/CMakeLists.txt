# scripts/soak runs these. The tests here show that its checks can fail.
add_executable(soak_load fixtures/load.cc)
add_library(soak_plugin MODULE fixtures/plugin.cc)
foreach(fixture soak_load soak_plugin)
  set_target_properties(${fixture} PROPERTIES PREFIX ""
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(${fixture} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${fixture} PRIVATE -O1 -g1 -Wall -Wextra -fno-builtin)
endforeach()
# With a unique symbol, dlclose would leave it loaded.
target_link_options(soak_plugin PRIVATE -fuse-ld=lld -Wl,--no-gnu-unique)
add_dependencies(soak_load soak_plugin)

alloctrace_test(soak GTest::gtest_main)
target_compile_definitions(soak_tests PRIVATE
  LOAD_PROGRAM="$<TARGET_FILE:soak_load>" PLUGIN_FILE="$<TARGET_FILE:soak_plugin>")
add_dependencies(soak_tests soak_load)
