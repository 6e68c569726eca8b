find_program(MUSL_GCC musl-gcc REQUIRED)
set(source ${CMAKE_CURRENT_SOURCE_DIR}/leaker.c)
add_custom_command(OUTPUT leaker leaker_static DEPENDS leaker.c
  COMMAND ${MUSL_GCC} -O1 -g -fno-builtin ${source} -o leaker
  COMMAND ${MUSL_GCC} -O1 -g -fno-builtin -static ${source} -o leaker_static VERBATIM)
add_custom_target(container_leakers DEPENDS leaker leaker_static)

find_package(nlohmann_json REQUIRED)
alloctrace_guest_test(containers GTest::gtest_main nlohmann_json::nlohmann_json)
target_compile_definitions(containers_tests PRIVATE PREPARED_DIR="${PROJECT_BINARY_DIR}/guest-containers")
add_dependencies(containers_tests container_leakers product)
