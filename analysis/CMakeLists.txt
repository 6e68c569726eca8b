find_package(nlohmann_json REQUIRED)
alloctrace_library(analysis alloctrace_os alloctrace_report alloctrace_symbolizer
  nlohmann_json::nlohmann_json PkgConfig::RE2)
