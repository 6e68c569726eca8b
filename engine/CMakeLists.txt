alloctrace_library(engine alloctrace_os alloctrace_ebpf alloctrace_model alloctrace_symbolizer
  absl::strings)
