alloctrace_library(report alloctrace_base alloctrace_proto absl::flat_hash_map absl::strings)
