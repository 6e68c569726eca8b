#include "symbolizer/runtimes/runtime.h"

namespace alloctrace::symbolizer {

const RuntimeModule kHotSpot{
    proto::RuntimeFile::KIND_HOTSPOT,
    "[java]",
    "gHotSpotVMStructs",
    [](std::string_view) { return false; },
    [](const ElfFile&, proto::RuntimeFile&) {},
    [](const proto::RuntimeFile&) { return std::string("HotSpot"); },
    [](const proto::RuntimeFile&, uint64_t) -> Result<std::unique_ptr<Runtime>> {
      return fail(ErrorKind::kUnsupported, "no version of it is known");
    }};

}  // namespace alloctrace::symbolizer
