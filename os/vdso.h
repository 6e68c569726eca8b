#pragma once

#include <sys/types.h>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::os {

// The vDSO has no file, so whoever parses it gets a copy of the process's memory.
Result<UniqueFd> copy_vdso(pid_t pid);

}  // namespace alloctrace::os
