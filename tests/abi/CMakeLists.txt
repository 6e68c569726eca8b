alloctrace_test(abi GTest::gtest_main)
