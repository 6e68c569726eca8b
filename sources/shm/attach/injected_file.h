#pragma once

#include <cstdint>
#include <string_view>

#include "abi/injected.h"

namespace alloctrace::shm {

// This release's build of inprocess/injected/.
struct InjectedFile {
  static const InjectedFile& get();

  // From the start of the file, as it is of its mapping.
  uint64_t offset_of(int32_t place) const { return layout_offset + static_cast<uint64_t>(place); }
  std::string_view between(int32_t start, int32_t end) const {
    return bytes.substr(offset_of(start), static_cast<size_t>(end - start));
  }

  std::string_view bytes;
  uint64_t layout_offset = 0;
  injected_layout layout{};
  uint64_t build = 0;
};

}  // namespace alloctrace::shm
