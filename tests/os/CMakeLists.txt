alloctrace_test(os alloctrace_os GTest::gtest_main)
