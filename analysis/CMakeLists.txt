find_package(nlohmann_json REQUIRED)
pkg_check_modules(EXPAT REQUIRED IMPORTED_TARGET expat)
link_statically(PkgConfig::EXPAT expat)
alloctrace_library(analysis alloctrace_os alloctrace_report alloctrace_symbolizer
  nlohmann_json::nlohmann_json PkgConfig::EXPAT PkgConfig::RE2)
