find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.74)

alloctrace_library(server alloctrace_agent alloctrace_report alloctrace_proto
  absl::strings CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::MICROHTTPD spdlog::spdlog)

add_executable(alloctraced main.cc)
target_link_libraries(alloctraced PRIVATE alloctrace_server)
