#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/addresses.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace alloctrace::leaks {

inline constexpr uint64_t kWordBytes = 8;

// Plain numbers, because any word of memory may be an address.
using MemoryRange = Range<uint64_t>;

struct Mapping {
  MemoryRange range;
  std::string path;
  bool readable = false;
  bool writable = false;
  bool executable = false;
  bool device = false;     // reading it could have effects
  bool populated = false;  // some of it is resident or in swap
  bool written = false;    // it has pages of its own

  // Data that was made read-only after it had been written, as RELRO is, counts too.
  bool holds_data() const { return readable && (writable || (written && !executable)); }
  bool is_file() const { return path.starts_with('/') && !device; }
};

// The memory of a stopped process. Reading it makes no page resident that was never touched.
class ProcessMemory {
 public:
  static Result<ProcessMemory> open(pid_t thread);

  const std::vector<Mapping>& mappings() const { return mappings_; }
  const Mapping* mapping_at(uint64_t address) const;

  // Visits the aligned words of `range` in pieces, leaving out untouched pages. It is quickest in
  // order of address. `visit` must not call it again.
  using Visit = std::function<void(uint64_t address, std::span<const uint64_t> words)>;
  void for_each_piece(MemoryRange range, const Visit& visit);

  // One word of written memory or of a mapped file, at any alignment; 0 if there is none.
  uint64_t word_at(uint64_t address) const;

  // Of what for_each_piece should have visited.
  uint64_t unreadable_bytes() const { return unreadable_bytes_; }

 private:
  Status find_touched_pages(pid_t thread);
  std::vector<MemoryRange>::const_iterator first_touched_after(uint64_t address) const;
  void load_window(MemoryRange range);

  UniqueFd memory_;
  std::vector<Mapping> mappings_;
  std::vector<MemoryRange> touched_;  // in order
  MemoryRange window_;
  std::vector<uint64_t> window_words_;
  uint64_t unreadable_bytes_ = 0;
};

}  // namespace alloctrace::leaks
