add_subdirectory(fixtures)

find_package(nlohmann_json REQUIRED)
alloctrace_test(transparency nlohmann_json::nlohmann_json GTest::gtest_main)
target_compile_definitions(transparency_tests PRIVATE
  FIXTURE_DIR="${CMAKE_CURRENT_BINARY_DIR}/fixtures"
  FIXTURE_SOURCE_DIR="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
add_dependencies(transparency_tests transparency_fixtures alloctrace alloctraced alloctrace_sampler)
