alloctrace_test(shm alloctrace_shm GTest::gtest_main)
