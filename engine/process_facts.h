// From /proc to what the model and a recording hold. All of it is file I/O.
#pragma once

#include <cstdint>
#include <optional>

#include "base/result.h"
#include "engine/options.h"
#include "model/events.h"
#include "os/process.h"

namespace alloctrace::engine {

// Nothing for a process without memory.
std::optional<model::Rss> rss_in(const os::ProcessStatus& status);

// Who the process is: its names, command line, user and placement. `rss` is set if it has memory.
Result<proto::Process> read_facts(uint32_t pid, std::optional<model::Rss>* rss = nullptr);

// Takes what read_facts() found into what is known of the same image.
void refresh_facts(const proto::Process& fresh, proto::Process& known);

Result<model::InitialProcessState> read_initial_state(uint32_t pid);

// Of its main thread. Any further one may forbid the recorder's system calls.
bool has_more_filters_than_tracer(pid_t pid);

// Of a process that has just been refused memory.
proto::Refusal::Circumstances read_memory_limits(uint32_t pid);

// The host, and the engine's settings.
void describe_tracer(const EngineOptions& options, proto::Recording& recording);

// Where the process can have heap blocks now. That is everywhere if it cannot be read.
std::vector<AddressRange> read_writable_memory(pid_t pid);

}  // namespace alloctrace::engine
