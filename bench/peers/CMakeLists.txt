add_executable(job_timer EXCLUDE_FROM_ALL job_timer.cc)
target_link_libraries(job_timer PRIVATE alloctrace_base)

add_executable(malloc_loop EXCLUDE_FROM_ALL malloc_loop.c)
target_compile_options(malloc_loop PRIVATE -O2 -Wall -Wextra -Werror)
target_link_libraries(malloc_loop PRIVATE Threads::Threads)

set_target_properties(job_timer malloc_loop PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
