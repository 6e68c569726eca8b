// What /proc says of a process's address space and page tables.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/extent.h"
#include "base/result.h"
#include "daemon/kernel/side_band_record.h"

namespace alloctrace::kernel {

struct ProcessMaps {
  std::vector<MappedCode> code;
  std::vector<Extent> all;               // adjoining ones merged
  std::vector<Extent> private_writable;  // where anonymous pages can be
};

ProcessMaps parse_maps(std::string_view text);
Result<ProcessMaps> read_maps(pid_t pid);
Result<std::vector<MappedCode>> read_mapped_code(pid_t pid);

struct ResidentSample {
  std::vector<uint64_t> pages;  // by number, in order
  std::vector<Extent> skipped;  // reservations too large to look through
};

// Which of the pages that `image` samples are anonymous and in RAM. It faults nothing in.
Result<ResidentSample> read_resident_sample(pid_t pid, uint32_t image);

}  // namespace alloctrace::kernel
