alloctrace_test(ebpf alloctrace_ebpf GTest::gtest_main)
