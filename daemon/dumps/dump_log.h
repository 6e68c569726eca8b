#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "daemon/dumps/dumper.h"
#include "engine/engine.h"

namespace alloctrace::daemon {

struct DumpCounts {
  std::atomic<uint64_t> written = 0;
  std::atomic<uint64_t> skipped = 0;  // known when the next of their kind is written
  std::atomic<uint64_t> errors = 0;
};

// Opens the store, offers the checkpoint that an earlier daemon left, and from then on writes
// dumps, with one line in the log for each. `counts` must outlive the result.
Result<std::unique_ptr<Dumper>> start_dumps(engine::Engine& engine, Agent& agent,
                                            const std::string& state_dir,
                                            const DumpSettings& settings, DumpCounts& counts);

}  // namespace alloctrace::daemon
