alloctrace_library(api alloctrace_os alloctrace_proto absl::strings)
