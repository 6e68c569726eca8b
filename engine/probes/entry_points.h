#pragma once

#include <map>
#include <string>

#include "abi/control.h"

namespace alloctrace::engine {

// The allocator that a function's name points to. kAny is for names that several define.
enum class Family { kAny, kJemalloc, kTcmalloc, kMimalloc };

struct EntryPoint {
  probe_site site;
  Family family = Family::kAny;
  bool is_cxx_operator = false;
};

// The functions of every known allocator, and libc's mapping wrappers, by symbol name.
const std::map<std::string, EntryPoint>& entry_points();

}  // namespace alloctrace::engine
