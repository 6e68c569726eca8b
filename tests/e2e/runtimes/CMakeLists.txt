add_executable(future_python fixtures/future_python.c)
set_target_properties(future_python PROPERTIES ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY fixtures)

find_package(nlohmann_json REQUIRED)
alloctrace_test(runtimes alloctrace_daemon alloctrace_proto alloctrace_symbolizer
  nlohmann_json::nlohmann_json)
add_dependencies(runtimes_tests future_python)
target_sources(runtimes_tests PRIVATE
  ${PROJECT_SOURCE_DIR}/tests/daemon/http/harness.cc ${PROJECT_SOURCE_DIR}/tests/e2e/tracing/traced.cc)
target_compile_definitions(runtimes_tests PRIVATE
  FIXTURE_DIR="${CMAKE_CURRENT_BINARY_DIR}/fixtures" SCRIPT_DIR="${CMAKE_CURRENT_SOURCE_DIR}/fixtures"
  ON_DEMAND_PROGRAM="$<TARGET_FILE:server_fixture>")
add_dependencies(runtimes_tests alloctrace alloctraced alloctrace_sampler)

# The classes are for the oldest JVM that is supported.
find_program(JAVAC_PROGRAM javac REQUIRED)
file(REAL_PATH ${JAVAC_PROGRAM} javac)
cmake_path(GET javac PARENT_PATH jdk_bin)
set(out ${CMAKE_CURRENT_BINARY_DIR}/fixtures)
add_custom_command(OUTPUT ${out}/Scenarios.class DEPENDS fixtures/Scenarios.java
  COMMAND ${javac} --release 11 -XDstringConcat=inline -d ${out}
    ${CMAKE_CURRENT_SOURCE_DIR}/fixtures/Scenarios.java VERBATIM)
add_library(scenarios_jni MODULE fixtures/scenarios_jni.c ${out}/Scenarios.class)
target_include_directories(scenarios_jni SYSTEM PRIVATE
  ${jdk_bin}/../include ${jdk_bin}/../include/linux)
set_target_properties(scenarios_jni PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${out})
add_dependencies(runtimes_tests scenarios_jni)
