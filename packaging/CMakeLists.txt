# What `cmake --install` puts below its prefix. The folders are fixed, because the program finds
# the sampler relative to itself.

# printed(FILE COMMAND...): a file that a program writes from the definitions of its flags.
function(printed file program)
  add_custom_command(OUTPUT ${file} DEPENDS ${program}
    COMMAND ${program} ${ARGN} > ${file}.part
    COMMAND ${CMAKE_COMMAND} -E rename ${file}.part ${file} VERBATIM)
endfunction()

function(manual_page program section)
  set(page ${program}.${section})
  printed(${page}.flags ${program} --help-man)
  add_custom_command(OUTPUT ${page} DEPENDS ${page}.flags man/${page}
    COMMAND ${CMAKE_COMMAND} -E cat ${page}.flags ${CMAKE_CURRENT_SOURCE_DIR}/man/${page} > ${page}
    VERBATIM)
endfunction()

manual_page(alloctrace 1)
manual_page(alloctraced 8)
printed(completion.bash alloctrace completion bash)
printed(completion.zsh alloctrace completion zsh)

# All that is installed, without the tests.
add_custom_target(product ALL DEPENDS alloctrace.1 alloctraced.8 completion.bash completion.zsh)
add_dependencies(product alloctrace_sampler)
add_subdirectory(portable)

set(built ${CMAKE_CURRENT_BINARY_DIR})
set(sources ${PROJECT_SOURCE_DIR})

install(TARGETS alloctrace alloctraced DESTINATION bin)
install(TARGETS alloctrace_sampler DESTINATION lib/alloctrace)
install(FILES ${built}/completion.bash DESTINATION share/bash-completion/completions
  RENAME alloctrace)
install(FILES ${built}/completion.zsh DESTINATION share/zsh/site-functions RENAME _alloctrace)
install(FILES ${sources}/systemd/config.toml DESTINATION share/alloctrace)
install(DIRECTORY ${sources}/fleet kubernetes DESTINATION share/alloctrace)
install(FILES ${sources}/README.md ${sources}/CHANGELOG.md ${sources}/LICENSE
  DESTINATION share/doc/alloctrace)
install(DIRECTORY ${sources}/docs DESTINATION share/doc/alloctrace)

# The prefix is not known before `cmake --install --prefix`.
install(SCRIPT relocate.cmake)
function(install_relocated file destination)
  install(CODE "install_relocated([[${file}]] ${destination})")
endfunction()

install_relocated(${sources}/systemd/alloctrace.service lib/systemd/system)
install_relocated(${sources}/systemd/alloctrace.socket lib/systemd/system)
install_relocated(${sources}/systemd/sampler.conf share/alloctrace)
install_relocated(${built}/alloctrace.1 share/man/man1)
install_relocated(${built}/alloctraced.8 share/man/man8)

include(notices.cmake)
include(debian/package.cmake)
