// Names the container that a process is in. Any thread may call these.
#pragma once

#include <sys/types.h>

#include "base/container.h"
#include "os/containers/container_cgroup.h"

namespace alloctrace::os {

// `cgroup` is the process's. The answer is kept for some minutes.
Container find_container(pid_t pid, const ContainerCgroup& cgroup);

// For a process that has ended: what is known already, or the kubelet still has.
Container recall_container(const ContainerCgroup& cgroup);

}  // namespace alloctrace::os
