# Benchmarks are built on request, by their scripts.
add_executable(naming_driver EXCLUDE_FROM_ALL naming_driver.cc)
target_link_libraries(naming_driver PRIVATE alloctrace_symbolizer)
set_target_properties(naming_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(ingest_bench EXCLUDE_FROM_ALL ingest_bench.cc)
  target_link_libraries(ingest_bench PRIVATE alloctrace_ebpf benchmark::benchmark)
  set_target_properties(ingest_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endif()
add_subdirectory(peers)
