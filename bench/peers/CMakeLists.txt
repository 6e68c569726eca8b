add_executable(meter EXCLUDE_FROM_ALL meter.cc)
target_link_libraries(meter PRIVATE alloctrace_base)

add_executable(malloc_loop EXCLUDE_FROM_ALL malloc_loop.c)
target_compile_options(malloc_loop PRIVATE -O2 -Wall -Wextra -Werror)
target_link_libraries(malloc_loop PRIVATE Threads::Threads)

set_target_properties(meter malloc_loop PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
