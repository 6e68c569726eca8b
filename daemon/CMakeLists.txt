find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.74)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(TOML REQUIRED tomlplusplus) # used header-only: see config_file.cc

alloctrace_library(daemon alloctrace_api alloctrace_ebpf alloctrace_engine alloctrace_report
  alloctrace_shm absl::strings CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::MICROHTTPD PkgConfig::SYSTEMD
  PkgConfig::RE2 spdlog::spdlog)

add_executable(alloctraced main.cc)
target_link_libraries(alloctraced PRIVATE alloctrace_daemon)
target_compile_options(alloctraced PRIVATE -O0) # only flags, and CLI11 is slow to optimise
