#pragma once

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <sys/types.h>

#include "base/unique_fd.h"
#include "engine/probes/probe_set.h"

namespace alloctrace::ebpf {

// Sets errno on failure.
inline UniqueFd open_perf_event(perf_event_attr attributes, pid_t thread, int cpu) {
  attributes.size = sizeof attributes;
  return UniqueFd(static_cast<int>(
      syscall(SYS_perf_event_open, &attributes, thread, cpu, -1, PERF_FLAG_FD_CLOEXEC)));
}

using engine::InheritMode;

inline void set_inheritance(perf_event_attr& attributes, InheritMode inherit) {
  attributes.inherit = inherit != InheritMode::kNone;
  attributes.inherit_thread = inherit == InheritMode::kThreads;
}

}  // namespace alloctrace::ebpf
