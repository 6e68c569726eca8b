find_package(nlohmann_json REQUIRED)
alloctrace_test(charts alloctrace_report alloctrace_model nlohmann_json::nlohmann_json
  GTest::gtest_main)
