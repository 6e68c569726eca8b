add_executable(job_timer EXCLUDE_FROM_ALL job_timer.cc)
target_link_libraries(job_timer PRIVATE alloctrace_base)

foreach(program malloc_loop stop_timer)
  add_executable(${program} EXCLUDE_FROM_ALL ${program}.c)
  target_compile_definitions(${program} PRIVATE _GNU_SOURCE)
  target_compile_options(${program} PRIVATE -O2 -Wall -Wextra -Werror)
  target_link_libraries(${program} PRIVATE Threads::Threads)
endforeach()

set_target_properties(job_timer malloc_loop stop_timer PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
