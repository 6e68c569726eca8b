find_package(GTest REQUIRED)
include(GoogleTest)

foreach(suite support abi base cmake os model report report/charts symbolizer/elf symbolizer/names
    symbolizer/runtimes analysis/errors analysis/leaks analysis/maps engine sources/ebpf sources/shm inprocess daemon/agent daemon/dumps daemon/http
    daemon/metrics cli fuzz e2e/tracing e2e/transparency
    e2e/attach e2e/runtimes e2e/guest e2e/oom e2e/containers e2e/package e2e/soak)
  add_subdirectory(${suite})
endforeach()
