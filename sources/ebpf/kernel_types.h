#pragma once

struct bpf_object_open_opts;

namespace alloctrace::ebpf {

// What to open a skeleton with. To fit the programs to the running kernel, libbpf searches all of
// its 150,000 types once for each type that they name, which takes longer than the rest of loading.
// These options give it an excerpt instead, made once. Any thread may call it.
const bpf_object_open_opts* fast_open_options();

}  // namespace alloctrace::ebpf
