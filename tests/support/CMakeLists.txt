alloctrace_library(test_support alloctrace_base GTest::gmock GTest::gtest)
target_compile_definitions(alloctrace_test_support PUBLIC
  ALLOCTRACE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  ALLOCTRACE_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
