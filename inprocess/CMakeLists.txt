# It is loaded into other people's programs, so it has none of the project's settings: no
# sanitizers, no C++ runtime, and always optimised.
add_library(alloctrace_sampler SHARED
  c_functions.c next.c operators.c sampled_blocks.c sampling.c settings.c)
set_target_properties(alloctrace_sampler PROPERTIES
  OUTPUT_NAME alloctrace LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  C_STANDARD 11 C_VISIBILITY_PRESET hidden)
target_include_directories(alloctrace_sampler PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(alloctrace_sampler PRIVATE _GNU_SOURCE)
# Exceptions pass through it, so it needs unwind tables.
target_compile_options(alloctrace_sampler PRIVATE -O2 -Wall -Wextra -Wshadow -Werror
  -fno-builtin -fasynchronous-unwind-tables -ftls-model=initial-exec)
# Lazy binding could re-enter the loader from inside malloc.
target_link_options(alloctrace_sampler PRIVATE -Wl,-z,now,-z,nodelete,-z,defs,--as-needed)
target_link_libraries(alloctrace_sampler PRIVATE ${CMAKE_DL_LIBS})
