alloctrace_library(shm alloctrace_engine)

# attach/injected_file.cc embeds that program.
set(injected ${PROJECT_BINARY_DIR}/inprocess/alloctrace_injected)
add_dependencies(alloctrace_shm alloctrace_injected)
set_source_files_properties(attach/injected_file.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_DEFINITIONS "INJECTED_FILE=\"${injected}\"" OBJECT_DEPENDS ${injected})
