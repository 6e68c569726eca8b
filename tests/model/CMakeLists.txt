alloctrace_test(model alloctrace_model GTest::gtest_main)
