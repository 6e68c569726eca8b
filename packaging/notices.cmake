# The licences of others' code that is compiled into the programs: static and header-only libraries,
# the inline parts of shared ones, and the HTML page's scripts. Each is the copyright file of the
# Debian package that the code came from.
set(embedded
  abseil=libabsl-dev
  cli11=libcli11-dev
  expat=libexpat1-dev
  fmt=libfmt-dev
  libbpf=libbpf-dev
  llvm-demangle=llvm-14-dev
  ncurses=libncurses-dev
  nlohmann-json=nlohmann-json3-dev
  protobuf=libprotobuf-dev
  re2=libre2-dev
  spdlog=libspdlog-dev
  tl-expected=libexpected-dev
  tomlplusplus=libtomlplusplus-dev
  zstd=libzstd-dev)

set(destination share/doc/alloctrace/third-party)
set(missing_notices "")
foreach(pair ${embedded})
  string(REGEX MATCH "(.*)=(.*)" pair ${pair})
  if(EXISTS /usr/share/doc/${CMAKE_MATCH_2}/copyright)
    file(REAL_PATH /usr/share/doc/${CMAKE_MATCH_2}/copyright notice)
    install(FILES ${notice} DESTINATION ${destination} RENAME ${CMAKE_MATCH_1})
  else()
    list(APPEND missing_notices ${CMAKE_MATCH_1})
  endif()
endforeach()

get_directory_property(d3_notices DIRECTORY ${PROJECT_SOURCE_DIR}/report/html
  DEFINITION notices)
foreach(notice ${d3_notices})
  string(REGEX MATCH "(d3-[a-z]+)/[^/]+$" module ${notice})
  file(REAL_PATH ${notice} notice)
  install(FILES ${notice} DESTINATION ${destination} RENAME ${CMAKE_MATCH_1})
endforeach()

if(missing_notices)
  list(JOIN missing_notices ", " missing_notices)
  install(CODE "message(WARNING \"The licences of ${missing_notices} were not found. \"
    \"Add them to ${destination} before you pass these programs on.\")")
endif()
