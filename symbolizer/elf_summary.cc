#include "symbolizer/elf_summary.h"

#include <elf.h>

namespace alloctrace::symbolizer {

bool is_plausible(const Segment& segment) {
  constexpr uint64_t kLimit = uint64_t{1} << 57;
  return segment.offset.value < kLimit && segment.address.value < kLimit &&
         segment.memory_bytes < kLimit && segment.file_bytes <= segment.memory_bytes;
}

std::optional<ElfAddress> to_elf_address(const std::vector<Segment>& segments, FileOffset offset) {
  for (const Segment& segment : segments) {
    if ((segment.flags & PF_X) != 0 && offset >= segment.offset &&
        offset - segment.offset < segment.file_bytes) {
      return segment.address + (offset - segment.offset);
    }
  }
  return std::nullopt;
}

}  // namespace alloctrace::symbolizer
