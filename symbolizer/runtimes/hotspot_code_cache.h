// Where a running JVM keeps the code that it generates.
#pragma once

#include <map>

#include "symbolizer/runtimes/hotspot_fields.h"

namespace alloctrace::symbolizer {

// The code cache and the call stub are set up before this is so.
bool has_finished_interpreter(const TargetMemory& memory, const HotSpotFields& fields);

// An error is a clause.
Result<hotspot_layout> read_hotspot_layout(const TargetMemory& memory, const HotSpotFields& fields);

// The interpreter is a row of codelets. This has the end of each, and the bytecode that it runs,
// which is negative for those that run none.
using Codelets = std::map<uint64_t, int32_t>;
Codelets read_codelets(const TargetMemory& memory, const HotSpotFields& fields,
                       code_range interpreter);

}  // namespace alloctrace::symbolizer
