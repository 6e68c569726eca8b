# The .deb, which scripts/package makes.
set(ALLOCTRACE_MAINTAINER "The alloctrace authors <root@localhost>" CACHE STRING
  "The Maintainer field of the .deb: whoever hands it out")

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/package)
set(CPACK_PACKAGE_CONTACT ${ALLOCTRACE_MAINTAINER})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "tracer that says which code holds a process's memory")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
"alloctrace attributes heap, mapped and resident memory to call stacks, with BPF.
It needs no rebuild, restart or frame pointers, and still answers after the
process was killed. It needs Linux 6.1 or newer.

The always-on agent is off until `systemctl enable --now alloctrace`.")
set(CPACK_STRIP_FILES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS libcurl4) # loaded with dlopen, which dpkg-shlibdeps cannot see
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libc6-dbg)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/arrange.cmake)
set(CPACK_ALLOCTRACE_MISSING_NOTICES ${missing_notices})
include(CPack)
