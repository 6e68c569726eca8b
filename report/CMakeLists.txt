alloctrace_library(report alloctrace_base alloctrace_proto absl::flat_hash_map absl::strings)
target_link_libraries(alloctrace_report PRIVATE PkgConfig::RE2)

add_subdirectory(html)
find_package(nlohmann_json REQUIRED)
target_link_libraries(alloctrace_report PRIVATE alloctrace_page nlohmann_json::nlohmann_json)
