alloctrace_test(model alloctrace_model alloctrace_kernel GTest::gtest_main)
