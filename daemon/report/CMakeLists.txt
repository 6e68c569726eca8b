pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)
alloctrace_library(report alloctrace_base alloctrace_proto absl::flat_hash_map absl::strings)
target_link_libraries(alloctrace_report PRIVATE PkgConfig::RE2)
