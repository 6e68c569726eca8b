pkg_check_modules(HTTPLIB REQUIRED IMPORTED_TARGET cpp-httplib)
alloctrace_library(api alloctrace_os alloctrace_proto absl::strings PkgConfig::HTTPLIB)
