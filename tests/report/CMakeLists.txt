find_package(nlohmann_json REQUIRED)
alloctrace_test(report alloctrace_report nlohmann_json::nlohmann_json GTest::gtest_main)
