#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/types.h>

#include <vector>

#include "base/result.h"

namespace alloctrace::os {

using SeccompFilter = std::vector<sock_filter>;

// Runs the filter as the kernel would. False unless the call would simply go ahead.
bool filter_allows(const SeccompFilter& filter, const seccomp_data& call);

bool has_seccomp_filter(pid_t pid);

// The kernel shows a thread's filters only to a root that has none itself.
bool may_read_seccomp_filters();

// Of a thread that this one has stopped with ptrace.
Result<std::vector<SeccompFilter>> read_seccomp_filters(pid_t thread);

// An error if the process is under filters that can neither be read nor be taken for our own, as
// those of a process in our cgroup with as many can. The message begins with "it".
Status check_seccomp_is_knowable(pid_t pid);

}  // namespace alloctrace::os
