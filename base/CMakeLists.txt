alloctrace_library(base fmt::fmt tl::expected Threads::Threads)
target_compile_definitions(alloctrace_base PUBLIC ALLOCTRACE_VERSION="${PROJECT_VERSION}")
