#pragma once

#include <sys/types.h>

#include <span>
#include <vector>

#include "sources/ebpf/probe_set.h"

namespace alloctrace::ebpf {

// Puts one file's probes into one process by BPF links, for as long as the result is kept. From
// Linux 6.13 these can leave out the return probe of a call that is not sampled; older kernels
// refuse them.
//
// They suit only a few processes at a time, since a hit in any visits the links of all. A forked
// child keeps the breakpoints, untraced, until they are closed.
Result<std::vector<UniqueFd>> link_probes(const Programs& programs, int file_fd, pid_t pid,
                                          std::span<const Probe> probes);

}  // namespace alloctrace::ebpf
