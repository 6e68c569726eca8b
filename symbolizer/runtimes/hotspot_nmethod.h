// An nmethod is a method's compiled code. For each call in it, a PcDesc leads to a chain of scopes:
// a method and a bytecode index for each inlined call, and last for the method itself.
#pragma once

#include "symbolizer/runtimes/hotspot_fields.h"

namespace alloctrace::symbolizer {

// The calls of a JAVA_COMPILED frame, innermost first; none if the nmethod is gone. An instruction
// with no PcDesc gives only the compiled method, with no line: the next PcDesc may belong to any
// part of it, unless the JVM `describes_all_code` (-XX:+DebugNonSafepoints).
std::vector<SourceFrame> name_compiled_frame(const TargetMemory& memory,
                                             const HotSpotFields& fields,
                                             const runtime_frame& frame, bool describes_all_code);

}  // namespace alloctrace::symbolizer
