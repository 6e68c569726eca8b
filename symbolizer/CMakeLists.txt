pkg_check_modules(LIBDW REQUIRED IMPORTED_TARGET libdw libelf)
pkg_check_modules(LIBSECCOMP REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(LIBZSTD REQUIRED IMPORTED_TARGET libzstd)
link_statically(PkgConfig::LIBZSTD zstd)
find_library(ZYDIS_LIBRARY Zydis REQUIRED)

alloctrace_library(symbolizer alloctrace_base alloctrace_proto absl::flat_hash_map)
target_link_libraries(alloctrace_symbolizer PRIVATE
  PkgConfig::LIBDW PkgConfig::LIBSECCOMP PkgConfig::LIBZSTD ${ZYDIS_LIBRARY})
if(ALLOCTRACE_SANITIZERS)
  target_compile_definitions(alloctrace_symbolizer PRIVATE ALLOCTRACE_SANITIZED)
endif()

# Names. The demangler is a small static library that needs nothing else of LLVM.
file(GLOB llvm_prefixes /usr/lib/llvm-*)
find_library(LLVM_DEMANGLE_LIBRARY libLLVMDemangle.a HINTS ${llvm_prefixes} PATH_SUFFIXES lib
  REQUIRED)
cmake_path(GET LLVM_DEMANGLE_LIBRARY PARENT_PATH llvm_library_dir)
find_path(LLVM_DEMANGLE_INCLUDE_DIR llvm/Demangle/Demangle.h HINTS ${llvm_library_dir}/../include
  REQUIRED)
# The parser's inline functions are shared with the library, which was built without assertions.
set_source_files_properties(names/demangle.cc names/demangled_size.cc PROPERTIES
  COMPILE_OPTIONS "-DNDEBUG;-isystem;${LLVM_DEMANGLE_INCLUDE_DIR}")
target_link_libraries(alloctrace_symbolizer PRIVATE
  ${LLVM_DEMANGLE_LIBRARY} ${CMAKE_DL_LIBS})
