alloctrace_guest_test(dpkg GTest::gtest_main)
target_sources(dpkg_tests PRIVATE ../../guest/units.cc)
target_compile_definitions(dpkg_tests PRIVATE
  PACKAGE_DIR="${PROJECT_BINARY_DIR}/package" HOARDER_PROGRAM="$<TARGET_FILE:hoarder>")
add_dependencies(dpkg_tests hoarder product)
