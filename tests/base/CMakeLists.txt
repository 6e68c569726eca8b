alloctrace_test(base alloctrace_base GTest::gtest_main)
