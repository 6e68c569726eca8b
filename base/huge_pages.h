#pragma once

#include <cstddef>
#include <memory>

namespace alloctrace {

// Memory for a large table that is read at random. Huge pages, where the kernel grants them, spare
// it most misses of the TLB. Like `new`, it throws when there is none.
class HugePages {
 public:
  explicit HugePages(size_t bytes);

  std::byte* data() const { return data_; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(void* start) const;
  };

  std::unique_ptr<void, Unmap> mapping_;
  std::byte* data_;
};

}  // namespace alloctrace
