# Run by CPack on the installed files, to put them where Debian has them.
if(CPACK_ALLOCTRACE_MISSING_NOTICES)
  message(FATAL_ERROR "The package would lack the licences of ${CPACK_ALLOCTRACE_MISSING_NOTICES}. "
    "Build it on Debian 12, with the packages of scripts/install-packages.")
endif()

set(root ${CPACK_TEMPORARY_DIRECTORY})
set(share ${root}/usr/share)

file(COPY ${share}/alloctrace/config.toml DESTINATION ${root}/etc/alloctrace)
file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)

file(READ ${share}/doc/alloctrace/LICENSE licence)
file(WRITE ${share}/doc/alloctrace/copyright "${licence}
The BPF programs are also offered under the GNU General Public License, version 2,
which is in /usr/share/common-licenses/GPL-2.

The licences of others' code in the programs are in third-party/, beside this file.
")

file(GLOB pages ${share}/man/*/*)
execute_process(COMMAND gzip --best --no-name ${pages} COMMAND_ERROR_IS_FATAL ANY)

# Whatever the umask was.
execute_process(COMMAND chmod --recursive u=rwX,go=rX ${root} COMMAND_ERROR_IS_FATAL ANY)
