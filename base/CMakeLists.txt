find_path(CURL_HEADER_DIR curl/curl.h REQUIRED) # the library itself is loaded on first use
alloctrace_library(base fmt::fmt tl::expected Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(alloctrace_base PUBLIC ALLOCTRACE_VERSION="${PROJECT_VERSION}")
