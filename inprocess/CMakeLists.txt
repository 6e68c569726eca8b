# The headers of one architecture, for the library and for tests that have USDT probes.
add_library(alloctrace_inprocess_headers INTERFACE)
target_include_directories(alloctrace_inprocess_headers INTERFACE
  ${PROJECT_SOURCE_DIR} arch/${CMAKE_SYSTEM_PROCESSOR})

# It is loaded into other people's programs, so it has none of the project's settings: no
# sanitizers, no C++ runtime, and always optimised.
set(options -O2 -Wall -Wextra -Wshadow -Werror -Wno-missing-field-initializers -fno-builtin
  -fasynchronous-unwind-tables) # exceptions pass through it
file(GLOB sources CONFIGURE_DEPENDS *.c checker/*.c recorder/*.c
  arch/${CMAKE_SYSTEM_PROCESSOR}/thunks.c)
add_library(alloctrace_sampler SHARED ${sources})
set(linker_script ${CMAKE_CURRENT_SOURCE_DIR}/writable_symbols.ld)
set_target_properties(alloctrace_sampler PROPERTIES
  OUTPUT_NAME alloctrace LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  C_STANDARD 11 C_VISIBILITY_PRESET hidden LINK_DEPENDS ${linker_script})
target_compile_definitions(alloctrace_sampler PRIVATE _GNU_SOURCE INJECTED=0)
target_compile_options(alloctrace_sampler PRIVATE ${options} -ftls-model=initial-exec)
# Lazy binding could re-enter the loader from inside malloc.
target_link_options(alloctrace_sampler PRIVATE -Wl,-z,now,-z,nodelete,-z,defs,--as-needed
  -Wl,-T,${linker_script})
target_link_libraries(alloctrace_sampler PRIVATE alloctrace_inprocess_headers)

# The code that is injected into a running process; sources/shm embeds it. It has no libc, and
# leaves the vector registers as it finds them.
set(shared block_choice.c heap_hooks.c ring.c rule_cache.c runtimes.c stack_bounds.c stack_cache.c
  stack_writer.c unwind.c waiting.c)
list(TRANSFORM shared PREPEND recorder/)
file(GLOB sources CONFIGURE_DEPENDS injected/*.c arch/${CMAKE_SYSTEM_PROCESSOR}/injected.c)
add_executable(alloctrace_injected ${sources} ${shared} sampled_blocks.c)
set(linker_script ${CMAKE_CURRENT_SOURCE_DIR}/injected/layout.ld)
set_target_properties(alloctrace_injected PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
  C_STANDARD 11 C_VISIBILITY_PRESET hidden LINK_DEPENDS ${linker_script})
target_compile_definitions(alloctrace_injected PRIVATE _GNU_SOURCE INJECTED=1)
target_compile_options(alloctrace_injected PRIVATE ${options} -fPIE -mgeneral-regs-only
  -fno-stack-protector -U_FORTIFY_SOURCE -fno-sanitize=all)
target_link_options(alloctrace_injected PRIVATE -nostdlib -static -no-pie -fno-sanitize=all
  -Wl,--eh-frame-hdr,--strip-debug,--build-id=none,--no-relax,-T,${linker_script})
target_link_libraries(alloctrace_injected PRIVATE alloctrace_inprocess_headers)
