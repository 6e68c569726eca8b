#pragma once

#include <map>
#include <string>

#include "abi/entry_points.h"

namespace alloctrace::engine {

struct EntryPoint {
  probe_site site;
  allocator_family family = FAMILY_ANY;
};

// The functions of every known allocator, and libc's mapping wrappers, by symbol name.
const std::map<std::string, EntryPoint>& entry_points();

}  // namespace alloctrace::engine
