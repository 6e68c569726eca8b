#pragma once

#include <memory>

#include "engine/engine.h"

namespace alloctrace::ebpf {

// An engine whose events come from the kernel. It checks the machine as `alloctrace doctor` does,
// and loads the BPF programs.
Result<std::unique_ptr<engine::Engine>> create_engine(engine::EngineOptions options);

}  // namespace alloctrace::ebpf
