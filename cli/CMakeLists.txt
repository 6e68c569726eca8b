find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(NCURSES REQUIRED IMPORTED_TARGET ncursesw)
link_statically(PkgConfig::NCURSES ncursesw tinfo)

alloctrace_library(cli alloctrace_analysis alloctrace_api alloctrace_ebpf alloctrace_engine alloctrace_report
  alloctrace_shm nlohmann_json::nlohmann_json PkgConfig::NCURSES)

add_executable(alloctrace main.cc)
target_link_libraries(alloctrace PRIVATE alloctrace_cli CLI11::CLI11)
target_compile_options(alloctrace PRIVATE -O0) # only flags, and CLI11 is slow to optimise
