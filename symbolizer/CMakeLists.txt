pkg_check_modules(LIBDW REQUIRED IMPORTED_TARGET libdw libelf)
pkg_check_modules(LIBSECCOMP REQUIRED IMPORTED_TARGET libseccomp)
find_library(ZYDIS_LIBRARY Zydis REQUIRED)

alloctrace_library(symbolizer alloctrace_base alloctrace_proto absl::flat_hash_map)
target_link_libraries(alloctrace_symbolizer PRIVATE
  PkgConfig::LIBDW PkgConfig::LIBSECCOMP ${ZYDIS_LIBRARY})
