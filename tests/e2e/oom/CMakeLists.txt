add_executable(leaker_cxx fixtures/leaker.cc)
set_target_properties(leaker_cxx PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(leaker_cxx PRIVATE -O2 -g -fomit-frame-pointer -fno-optimize-sibling-calls)

set(out ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(OUTPUT ${out}/leaker_go
  COMMAND ${CMAKE_COMMAND} -E env GOCACHE=${out}/go-cache GOPATH=${out}/go-path CGO_ENABLED=0
    /usr/bin/go build -ldflags=-s -o ${out}/leaker_go leaker.go
  DEPENDS fixtures/leaker.go WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/fixtures VERBATIM)
add_custom_target(oom_go_leaker DEPENDS ${out}/leaker_go)

find_package(nlohmann_json REQUIRED)
alloctrace_guest_test(oom alloctrace_report GTest::gtest_main nlohmann_json::nlohmann_json)
target_compile_definitions(oom_tests PRIVATE LEAKERS="${out}" VICTIM_64="$<TARGET_FILE:victim64>")
add_dependencies(oom_tests leaker_cxx oom_go_leaker victim64 alloctraced alloctrace)
