// All programs are one object, because they share their maps.
#include "bpf/programs/lifecycle.h"
#include "bpf/programs/probes.h"
#include "bpf/programs/syscalls.h"

// The helpers that read user memory are open only to programs that the GPL can cover.
char LICENSE[] SEC("license") = "Dual MIT/GPL";
