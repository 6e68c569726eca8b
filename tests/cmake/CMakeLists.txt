alloctrace_test(layout GTest::gtest_main)
target_compile_definitions(layout_tests PRIVATE CMAKE_PROGRAM="${CMAKE_COMMAND}")
