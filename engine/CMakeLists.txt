alloctrace_library(engine alloctrace_os alloctrace_model alloctrace_symbolizer
  absl::strings)
