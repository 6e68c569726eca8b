# The page embeds modules of D3 5, from Debian's node-d3, with their licences.
set(ALLOCTRACE_D3_DIR /usr/share/nodejs CACHE PATH "The folder that holds d3-scale and its kin")
set(libraries "")
set(notices "")
# Each with its major version, after those that it uses.
foreach(pinned array@3 color@1 format@1 interpolate@1 scale@2 path@1 shape@1 selection@1 axis@1)
  string(REGEX MATCH "(.*)@(.*)" pinned ${pinned})
  set(module d3-${CMAKE_MATCH_1})
  set(major ${CMAKE_MATCH_2})
  set(library ${ALLOCTRACE_D3_DIR}/${module}/dist/${module}.min.js)
  set(banner "")
  if(EXISTS ${library})
    file(STRINGS ${library} banner LIMIT_COUNT 1)
  endif()
  if(NOT banner MATCHES " v${major}\\.")
    message(FATAL_ERROR "Version ${major} of ${module} is not in ${ALLOCTRACE_D3_DIR}. "
      "Install Debian's node-d3, or set ALLOCTRACE_D3_DIR to a node_modules folder that has it.")
  endif()
  unset(notice)
  find_file(notice NAMES LICENSE copyright REQUIRED NO_CACHE NO_DEFAULT_PATH
    PATHS ${ALLOCTRACE_D3_DIR}/${module} /usr/share/doc/node-${module})
  list(APPEND libraries ${library})
  list(APPEND notices ${notice})
endforeach()

set(page ${CMAKE_CURRENT_SOURCE_DIR}/page)
set(scripts figures elements stacks rows view link totals errors timeline flame table space report)
list(TRANSFORM scripts REPLACE ".+" "${page}/\\0.js")
add_custom_command(OUTPUT page_template.cc
  COMMAND ${CMAKE_COMMAND} -DPAGE=${page} "-DSCRIPTS=${scripts}" "-DLIBRARIES=${libraries}"
    "-DNOTICES=${notices}" -DOUTPUT=page_template.cc -P ${CMAKE_CURRENT_SOURCE_DIR}/assemble.cmake
  DEPENDS assemble.cmake ${page}/page.html ${page}/page.css ${scripts} ${libraries}
  VERBATIM)
add_library(alloctrace_page STATIC page_template.cc)
target_link_libraries(alloctrace_page PRIVATE alloctrace_settings)
