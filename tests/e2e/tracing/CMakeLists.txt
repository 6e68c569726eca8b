add_subdirectory(fixtures)

find_package(nlohmann_json REQUIRED)
alloctrace_test(tracing alloctrace_proto nlohmann_json::nlohmann_json GTest::gtest_main)
target_compile_definitions(tracing_tests PRIVATE
  FIXTURE_DIR="${CMAKE_CURRENT_BINARY_DIR}/fixtures")
add_dependencies(tracing_tests tracing_fixtures)
foreach(program alloctrace alloctraced alloctrace_sampler)
  if(TARGET ${program})
    add_dependencies(tracing_tests ${program})
  endif()
endforeach()
