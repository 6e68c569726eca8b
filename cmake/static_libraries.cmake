# Loading shared libraries is most of a command's start, and Abseil alone has dozens. Those under the
# LGPL stay shared, so that users can replace them. packaging/notices.cmake lists the others.

# link_statically(TARGET NAME...): has a target of pkg-config's link these archives.
function(link_statically target)
  set(archives "")
  foreach(name ${ARGN})
    find_library(ARCHIVE_OF_${name} lib${name}.a REQUIRED)
    list(APPEND archives ${ARCHIVE_OF_${name}})
  endforeach()
  set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "${archives}")
endfunction()

link_statically(PkgConfig::RE2 re2)

get_directory_property(imported IMPORTED_TARGETS)
list(FILTER imported INCLUDE REGEX "^(absl::|protobuf::libprotobuf$)")
foreach(target ${imported})
  get_target_property(type ${target} TYPE)
  if(type STREQUAL INTERFACE_LIBRARY)
    continue()
  endif()
  get_target_property(shared ${target} LOCATION)
  string(REGEX REPLACE "\\.so[.0-9]*$" ".a" archive ${shared})
  set_target_properties(${target} PROPERTIES IMPORTED_LOCATION_NONE ${archive}
    IMPORTED_LOCATION_RELEASE ${archive} IMPORTED_LOCATION_DEBUG ${archive})
endforeach()
