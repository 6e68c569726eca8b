find_program(BPF_COMPILER clang REQUIRED)
find_program(BPFTOOL bpftool PATHS /usr/sbin REQUIRED)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated/bpf)
file(STRINGS compile_flags.txt flags) # clang-tidy and clangd read the same file
list(TRANSFORM flags REPLACE "^(-D__TARGET_ARCH_).*" "\\1${ALLOCTRACE_ARCH}")

foreach(name tracer deaths)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.bpf.o)
  set(skeleton ${PROJECT_BINARY_DIR}/generated/bpf/${name}.skel.h)
  add_custom_command(OUTPUT ${skeleton}
    COMMAND ${BPF_COMPILER} ${flags} -I${PROJECT_SOURCE_DIR} -MD -MF ${object}.d -MT ${skeleton}
      -c ${CMAKE_CURRENT_SOURCE_DIR}/${name}.bpf.c -o ${object}.debug
    COMMAND ${BPFTOOL} gen object ${object} ${object}.debug # drops the DWARF, keeps the BTF
    COMMAND ${BPFTOOL} gen skeleton ${object} name ${name}_bpf > ${skeleton}
    DEPENDS ${name}.bpf.c compile_flags.txt
    DEPFILE ${object}.d)
  list(APPEND skeletons ${skeleton})
endforeach()
add_custom_target(alloctrace_skeleton DEPENDS ${skeletons})

add_library(alloctrace_bpf INTERFACE)
add_dependencies(alloctrace_bpf alloctrace_skeleton)
