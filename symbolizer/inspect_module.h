#pragma once

#include <string>

#include "symbolizer/module_source.h"
#include "symbolizer/worker.h"

namespace alloctrace::symbolizer {

// Worker::inspect(), with the debug files that the module at `path` may have.
Result<ElfSummary> inspect_module(Worker& worker, ModuleSource source, const std::string& path,
                                  const InspectRequest& request);

}  // namespace alloctrace::symbolizer
