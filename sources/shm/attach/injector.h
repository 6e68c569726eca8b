#pragma once

#include "engine/engine.h"

namespace alloctrace::shm {

// For an engine whose events come from the kernel.
void add_injector(engine::Engine& engine);

// An engine without BPF, which can capture only with hooks. `bpf_problem` says why it has none.
Result<std::unique_ptr<engine::Engine>> create_unprivileged_engine(engine::EngineOptions options,
                                                                   std::string bpf_problem);

}  // namespace alloctrace::shm
