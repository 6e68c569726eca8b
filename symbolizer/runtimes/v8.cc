#include "symbolizer/runtimes/runtime.h"

namespace alloctrace::symbolizer {

const RuntimeModule kV8{
    proto::RuntimeFile::KIND_V8,
    "[javascript]",
    "v8dbg_HeapObjectTag",
    [](std::string_view) { return false; },
    [](const ElfFile&, proto::RuntimeFile&) {},
    [](const proto::RuntimeFile&) { return std::string("V8"); },
    [](const proto::RuntimeFile&, uint64_t) -> Result<std::unique_ptr<Runtime>> {
      return fail(ErrorKind::kUnsupported, "no version of it is known");
    }};

}  // namespace alloctrace::symbolizer
