# The product's folders. Each may use only those above it, which check_layout.cmake enforces.
set(ALLOCTRACE_FOLDERS
  base
  bpf
  proto
  symbolizer
  daemon/model
  daemon/kernel
  daemon/agent
  daemon/report
  daemon/server
  cli
  sampler
)

# The sources of those folders, relative to `root`. Further arguments go to file(GLOB_RECURSE).
function(alloctrace_product_sources result root)
  set(patterns "")
  foreach(folder ${ALLOCTRACE_FOLDERS})
    list(APPEND patterns ${root}/${folder}/*.[ch] ${root}/${folder}/*.cc)
  endforeach()
  file(GLOB_RECURSE sources RELATIVE ${root} ${ARGN} ${patterns})
  set(${result} ${sources} PARENT_SCOPE)
endfunction()
