#include "symbolizer/elf_summary.h"

#include <elf.h>

namespace alloctrace::symbolizer {

bool is_plausible(const Segment& segment) {
  return segment.offset.value < kAddressLimit && segment.address.value < kAddressLimit &&
         segment.memory_bytes < kAddressLimit && segment.file_bytes <= segment.memory_bytes;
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
