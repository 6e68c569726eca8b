alloctrace_library(report alloctrace_base alloctrace_proto absl::flat_hash_map absl::strings)
target_link_libraries(alloctrace_report PRIVATE PkgConfig::RE2)

add_subdirectory(html)
target_link_libraries(alloctrace_report PRIVATE alloctrace_page)
