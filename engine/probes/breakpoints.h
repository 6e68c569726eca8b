#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "abi/holds.h"
#include "symbolizer/elf_summary.h"

namespace alloctrace::engine {

// Where a set of probes puts its breakpoints, and where a process could see them.
struct Breakpoints {
  // Why the process must not have them, as "it ..."; empty if it may.
  std::string exposure_in(pid_t pid) const;

  bool is_executed_by(pid_t pid) const;

  // Writes the original bytes back wherever the held call has brought breakpoints within reach.
  // Unlike closing the events, this does not wait for other CPUs.
  void erase_for(const hold_request& request, bool is_paused) const;

  file_key file;  // a portable key, without a time stamp
  std::string name;
  std::vector<symbolizer::Segment> segments;
  bool is_in_allocator = false;
  std::map<FileOffset, char> original_bytes;
};

}  // namespace alloctrace::engine
