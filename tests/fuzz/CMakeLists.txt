# scripts/fuzz builds these, with clang. This gives clang-tidy and editors their compile commands.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ${sources})
target_link_libraries(fuzz_targets PRIVATE alloctrace_cli)
alloctrace_unite(fuzz_targets)
