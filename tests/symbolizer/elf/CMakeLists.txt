set(fixture_dir ${CMAKE_CURRENT_BINARY_DIR}/fixtures)
file(MAKE_DIRECTORY ${fixture_dir})

# elf_fixture(OUTPUT SOURCE FLAG...)
function(elf_fixture output source)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/fixtures/${source})
  add_custom_command(OUTPUT ${fixture_dir}/${output} DEPENDS ${source}
    COMMAND ${CMAKE_C_COMPILER} ${source} ${ARGN} -o ${fixture_dir}/${output})
  target_sources(elf_tests PRIVATE ${fixture_dir}/${output})
endfunction()

alloctrace_test(elf alloctrace_symbolizer)
target_compile_definitions(elf_tests PRIVATE
  FIXTURE_DIR="${fixture_dir}" C_COMPILER="${CMAKE_C_COMPILER}")

set(library -shared -nostdlib -Wl,-soname,libsites.so.1,--build-id=0xa1b2c3d4e5f60718
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/fixtures/sites.map)
elf_fixture(sites_bfd sites.S ${library} -Wl,--hash-style=gnu)
elf_fixture(sites_lld sites.S ${library} -Wl,--hash-style=sysv -fuse-ld=lld)
elf_fixture(rules rules.S -shared -nostdlib)
elf_fixture(no_rules no_rules.S -shared -nostdlib)
elf_fixture(frames_bfd frames.c -O2)
elf_fixture(frames_lld frames.c -O2 -fuse-ld=lld -no-pie)
elf_fixture(frames_ibt frames.c -O2 -fcf-protection -Wl,-z,ibtplt)
elf_fixture(frames_i386 frames.c -O2 -m32)
elf_fixture(frames_debug frames.c -O2 -g -gz -fno-asynchronous-unwind-tables)
