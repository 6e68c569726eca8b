// What /proc says of a process's address space.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/extent.h"
#include "base/result.h"

namespace alloctrace::os {

// An executable mapping, from PERF_RECORD_MMAP2 or /proc/PID/maps.
struct MappedCode {
  RuntimeAddress start;
  RuntimeAddress end;
  FileOffset offset;
  uint64_t inode = 0;  // 0 for anonymous memory
  std::string path;
  uint64_t device = 0;  // in the kernel's own encoding; 0 if it is not known
};

struct ProcessMaps {
  std::vector<MappedCode> code;
  std::vector<Extent> all;               // adjoining ones merged
  std::vector<Extent> private_writable;  // where anonymous pages can be
};

ProcessMaps parse_maps(std::string_view text);
Result<ProcessMaps> read_maps(pid_t pid);
Result<std::vector<MappedCode>> read_mapped_code(pid_t pid);

}  // namespace alloctrace::os
