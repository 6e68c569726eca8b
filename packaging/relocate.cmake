# Run by `cmake --install`. Units and manual pages name our files as they lie below /usr, so that
# they can be used as they are; here they get the real prefix.

# install_relocated(FILE DESTINATION)
function(install_relocated file destination)
  get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/." ABSOLUTE)
  string(REGEX REPLACE "/$" "" prefix "${prefix}")
  set(ours "(bin/alloctraced?|(lib|share|share/doc)/alloctrace/[-a-z_./]*)")

  # Each in the quoting of its format. A backslash is doubled for string(REGEX REPLACE).
  if(file MATCHES "\\.[0-9]$")
    string(REPLACE "\\" "\\\\e" written "${prefix}")
    string(REPLACE "-" "\\\\-" written "${written}")
    set(quote_from "(\\.IR? )")
  else()
    if(prefix MATCHES "[\"'\\\\]")
      message(FATAL_ERROR "systemd cannot run a program from ${prefix}: "
        "choose a prefix without quotes and backslashes")
    endif()
    string(REPLACE "%" "%%" written "${prefix}")
    set(quote_from "(Exec[A-Za-z]+=)")
  endif()
  file(READ "${file}" text)
  if(text MATCHES "LD_PRELOAD=" AND prefix MATCHES "[ :]")
    message(WARNING "${file} is left out: LD_PRELOAD takes no path with a space or a colon")
    return()
  elseif(prefix MATCHES " ")
    string(REGEX REPLACE "${quote_from}/usr/${ours}" "\\1\"${written}/\\2\"" text "${text}")
  else()
    string(REGEX REPLACE "/usr/${ours}" "${written}/\\1" text "${text}")
  endif()

  # Installed first as it is, for its folder, its mode and its line in install_manifest.txt.
  cmake_path(GET file FILENAME name)
  set(installed "$ENV{DESTDIR}${prefix}/${destination}/${name}")
  file(REMOVE "${installed}")
  file(INSTALL "${file}" DESTINATION "${prefix}/${destination}" TYPE FILE)
  file(WRITE "${installed}" "${text}")
  set(CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_MANIFEST_FILES}" PARENT_SCOPE)
endfunction()
