// From /proc to what the model and a recording hold. All of it is file I/O.
#pragma once

#include <cstdint>
#include <optional>

#include "base/result.h"
#include "daemon/agent/options.h"
#include "daemon/model/events.h"

namespace alloctrace::agent {

// Who the process is: its names, command line, user and placement. `rss` is set if it has memory.
Result<proto::Process> read_facts(uint32_t pid, std::optional<model::Rss>* rss = nullptr);

// Takes what read_facts() found into what is known of the same image.
void refresh_facts(const proto::Process& fresh, proto::Process& known);

Result<model::Acquaintance> read_acquaintance(uint32_t pid);

// Nothing if the process has gone.
std::optional<model::Survey> read_survey(uint32_t pid, model::ImageId image);

// The host, and the engine's settings.
void describe_tracer(const EngineOptions& options, proto::Recording& recording);

}  // namespace alloctrace::agent
