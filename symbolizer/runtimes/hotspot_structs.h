// HotSpot describes its own structures for debuggers, in three tables that it exports.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "symbolizer/runtimes/runtime.h"

namespace alloctrace::symbolizer {

inline constexpr std::string_view kVmStructsPrefix = "gHotSpotVM";

// The addresses of the variables that lead to the tables, by their names after that prefix.
using VmStructsSymbols = absl::flat_hash_map<std::string, uint64_t>;

// "Type::field" gives a field's offset, or a static one's address. "Type" gives its size, and a
// constant's name its value.
using VmStructs = absl::flat_hash_map<std::string, uint64_t>;

VmStructs read_vm_structs(const TargetMemory& memory, const VmStructsSymbols& symbols);

// The name of an entry or of a flag. A longer one than any of those is cut.
std::string read_vm_name(const TargetMemory& memory, uint64_t address);

}  // namespace alloctrace::symbolizer
