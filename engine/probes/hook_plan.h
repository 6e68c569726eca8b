#pragma once

#include <optional>
#include <vector>

#include "engine/probes/probe_plan.h"

namespace alloctrace::engine {

// One jump, for all the functions that begin there or only jump there.
struct HookPoint {
  // Which unwanted calls its trampoline can tell by itself, and pass on at once.
  enum class Check { kNone, kAllocate, kFree };

  FileOffset entry;
  symbolizer::Prologue prologue;
  probe_site site{};
  Check check = Check::kNone;
  std::optional<size_t> substitute;  // an earlier one; see struct heap_hook
  uint8_t alignment_argument = 0;
};

// All that it takes to see every call of the file's allocators. An error says why that cannot be,
// as a clause.
Result<std::vector<HookPoint>> plan_hooks(const symbolizer::ElfSummary& file,
                                          std::string_view file_name);

}  // namespace alloctrace::engine
