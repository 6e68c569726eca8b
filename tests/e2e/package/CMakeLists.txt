# A sanitized program is not one to install.
if(ALLOCTRACE_SANITIZERS)
  return()
endif()

find_package(nlohmann_json REQUIRED)
alloctrace_test(package GTest::gtest_main nlohmann_json::nlohmann_json)
target_compile_definitions(package_tests PRIVATE BUILD_DIR="${PROJECT_BINARY_DIR}"
  CMAKE_PROGRAM="${CMAKE_COMMAND}" CPACK_PROGRAM="${CMAKE_CPACK_COMMAND}"
  STATIC_PROGRAM="${PROJECT_BINARY_DIR}/tests/e2e/containers/leaker_static")
add_dependencies(package_tests product container_leakers)

add_subdirectory(guest)
