alloctrace_library(model alloctrace_proto
  absl::btree absl::flat_hash_map absl::flat_hash_set absl::hash)
