# The headers of one architecture, for the library and for tests that have USDT probes.
add_library(alloctrace_inprocess_headers INTERFACE)
target_include_directories(alloctrace_inprocess_headers INTERFACE
  ${PROJECT_SOURCE_DIR} arch/${CMAKE_SYSTEM_PROCESSOR})

# It is loaded into other people's programs, so it has none of the project's settings: no
# sanitizers, no C++ runtime, and always optimised.
file(GLOB sources CONFIGURE_DEPENDS *.c recorder/*.c arch/${CMAKE_SYSTEM_PROCESSOR}/*.c)
add_library(alloctrace_sampler SHARED ${sources})
set(linker_script ${CMAKE_CURRENT_SOURCE_DIR}/writable_symbols.ld)
set_target_properties(alloctrace_sampler PROPERTIES
  OUTPUT_NAME alloctrace LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  C_STANDARD 11 C_VISIBILITY_PRESET hidden LINK_DEPENDS ${linker_script})
target_compile_definitions(alloctrace_sampler PRIVATE _GNU_SOURCE)
# Exceptions pass through it, so it needs unwind tables.
target_compile_options(alloctrace_sampler PRIVATE -O2 -Wall -Wextra -Wshadow -Werror -Wno-missing-field-initializers
  -fno-builtin -fasynchronous-unwind-tables -ftls-model=initial-exec)
# Lazy binding could re-enter the loader from inside malloc.
target_link_options(alloctrace_sampler PRIVATE -Wl,-z,now,-z,nodelete,-z,defs,--as-needed
  -Wl,-T,${linker_script})
target_link_libraries(alloctrace_sampler PRIVATE alloctrace_inprocess_headers)
