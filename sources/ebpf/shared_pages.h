#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

#include "base/result.h"

namespace alloctrace::ebpf {

struct Unmap {
  size_t bytes = 0;
  void operator()(std::byte* start) const { munmap(start, bytes); }
};

// Pages of a ring that the kernel shares with us.
using SharedPages = std::unique_ptr<std::byte, Unmap>;

inline Result<SharedPages> map_shared(int fd, size_t offset, size_t bytes, int protection) {
  void* start = mmap(nullptr, bytes, protection, MAP_SHARED, fd, static_cast<off_t>(offset));
  if (start == MAP_FAILED) return fail_errno("cannot map a kernel ring of {} bytes", bytes);
  return SharedPages(static_cast<std::byte*>(start), Unmap{bytes});
}

}  // namespace alloctrace::ebpf
