// pprof's locations. Runtime addresses are not recorded, so a location's address is derived from
// its module and file offset. Scrapers tell samples apart by address, so the same code must have
// the same address in every profile.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "report/table/display_stacks.h"

namespace alloctrace::report {

// Each module has an address range of this size.
inline constexpr uint64_t kPprofMappingBytes = uint64_t{1} << 36;

uint64_t pprof_mapping_start(const proto::Module& module);

// One recorded frame. It owns neither its module nor its names.
struct PprofLocation {
  const proto::Module* module = nullptr;  // null when it lies in no mapping
  uint64_t offset = 0;                    // from the start of the mapping
  std::vector<DisplayFrame> calls;        // the innermost inlined call first
};

// The location of display frame `first` and of the frames that it is inlined into.
PprofLocation pprof_location(const DisplayStacks& stacks, uint32_t first);

// Calls `visit(first)` for each location of the stack, innermost first.
void for_each_location(const DisplayStacks& stacks, const DisplayStack& stack, const auto& visit) {
  bool continues = false;
  for (const uint32_t index : stack.frames) {
    if (!continues) visit(index);
    continues = stacks.frame(index).inlined;
  }
}

// The offset of what has a name but no file offset: generated code, or a marker like [truncated].
uint64_t pprof_offset(std::string_view name);

}  // namespace alloctrace::report
