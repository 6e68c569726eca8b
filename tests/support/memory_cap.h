#pragma once

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <cstdint>
#include <string>

#include "base/addresses.h"
#include "base/files.h"

namespace alloctrace::testing {

// While it lasts, RLIMIT_AS lets the process, and each that it starts, grow by only so much. It
// counts from the present size, since a sanitizer's shadow takes terabytes.
class MemoryCap {
 public:
  explicit MemoryCap(uint64_t more_bytes) {
    getrlimit(RLIMIT_AS, &before_);
    const uint64_t pages = std::stoull(read_file("/proc/self/statm", kPageBytes).value());
    const rlimit capped{pages * kPageBytes + more_bytes, before_.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_AS, &capped), 0);
  }
  MemoryCap(const MemoryCap&) = delete;
  MemoryCap& operator=(const MemoryCap&) = delete;
  ~MemoryCap() { setrlimit(RLIMIT_AS, &before_); }

 private:
  rlimit before_{};
};

}  // namespace alloctrace::testing
