// /proc/PID/pagemap: which of a process's pages exist, and of what kind. It faults nothing in.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>

#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::os {

class Pagemap {
 public:
  struct Entry {
    uint64_t bits = 0;

    // In RAM or in swap.
    bool is_populated() const;
  };

  static Result<Pagemap> open(pid_t pid);

  // Fills the start of `entries` with those from page number `first` on, and returns that part.
  // kNotFound once the process has lost its memory.
  Result<std::span<Entry>> read(uint64_t first, std::span<Entry> entries) const;

  // Whether the page counts in RssAnon.
  bool is_resident_anonymous(Entry entry) const;

 private:
  Pagemap() = default;

  UniqueFd entries_;
  UniqueFd frame_flags_;  // only root can open it
};

}  // namespace alloctrace::os
