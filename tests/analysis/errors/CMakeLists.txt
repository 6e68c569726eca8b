add_subdirectory(fixtures)

find_package(nlohmann_json REQUIRED)
alloctrace_test(errors alloctrace_analysis nlohmann_json::nlohmann_json GTest::gtest_main)
target_compile_definitions(errors_tests PRIVATE FIXTURE_DIR="${CMAKE_CURRENT_BINARY_DIR}/fixtures"
  SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(errors_tests errors_fixtures alloctrace alloctrace_sampler)
