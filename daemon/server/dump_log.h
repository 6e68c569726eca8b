#pragma once

#include <memory>
#include <string>

#include "daemon/agent/engine.h"
#include "daemon/agent/postmortem/dumper.h"

namespace alloctrace::server {

// Opens the store, offers the checkpoint that an earlier daemon left, and from then on writes
// dumps, with one line in the log for each.
Result<std::unique_ptr<agent::Dumper>> start_dumps(agent::Engine& engine, agent::Agent& agent,
                                                   const std::string& state_dir,
                                                   const agent::DumpSettings& settings);

}  // namespace alloctrace::server
