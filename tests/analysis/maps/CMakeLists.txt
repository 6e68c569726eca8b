set(fixture_dir ${CMAKE_CURRENT_BINARY_DIR}/fixtures)
file(MAKE_DIRECTORY ${fixture_dir})

# maps_fixture(OUTPUT SOURCE FLAG...)
function(maps_fixture output source)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/fixtures/${source})
  add_custom_command(OUTPUT ${fixture_dir}/${output} DEPENDS ${source}
    COMMAND ${CMAKE_C_COMPILER} -O1 ${source} ${ARGN} -o ${fixture_dir}/${output})
  target_sources(maps_tests PRIVATE ${fixture_dir}/${output})
endfunction()

alloctrace_test(maps alloctrace_analysis alloctrace_symbolizer)
target_compile_definitions(maps_tests PRIVATE FIXTURE_DIR="${fixture_dir}")

maps_fixture(host host.c)
maps_fixture(host_fixed host.c -no-pie -fuse-ld=lld)
maps_fixture(bfd.so plugin.c -shared -fPIC)
maps_fixture(lld.so plugin.c -shared -fPIC -fuse-ld=lld)
maps_fixture(aligned.so plugin.c -shared -fPIC -Wl,-z,max-page-size=0x200000,-z,noseparate-code)
