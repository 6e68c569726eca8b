add_subdirectory(fixtures)

alloctrace_test(tracing alloctrace_proto GTest::gtest_main)
target_compile_definitions(tracing_tests PRIVATE
  FIXTURE_DIR="${CMAKE_CURRENT_BINARY_DIR}/fixtures")
add_dependencies(tracing_tests tracing_fixtures)
foreach(program alloctrace alloctraced)
  if(TARGET ${program})
    add_dependencies(tracing_tests ${program})
  endif()
endforeach()
