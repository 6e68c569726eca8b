#include "base/huge_pages.h"

#include <sys/mman.h>

#include <new>

#include "base/arch.h"

namespace alloctrace {

HugePages::HugePages(size_t bytes) : mapping_(nullptr, {0}) {
  size_t mapped = bytes + kHugePageBytes;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  mapping_ = {start, Unmap{mapped}};
  data_ = static_cast<std::byte*>(std::align(kHugePageBytes, bytes, start, mapped));
  madvise(data_, bytes, MADV_HUGEPAGE);
}

void HugePages::Unmap::operator()(void* start) const { munmap(start, bytes); }

}  // namespace alloctrace
