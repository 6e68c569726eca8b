#include "api/daemon_client.h"
#include "api/encoding.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/terminal.h"

namespace alloctrace::cli {
namespace {

std::string status_row(std::string_view label, const std::string& value) {
  return fmt::format("  {:<11}{}\n", label, value);
}

std::string scope_text(const proto::DaemonStatus& status) {
  if (status.scope_pid() != 0) {
    return fmt::format("process {} and its descendants", status.scope_pid());
  }
  if (status.scope_cgroup().empty()) return "the whole host";
  return fmt::format("cgroup {} and those below it", printable(status.scope_cgroup()));
}

std::string activity_rows(const proto::DaemonStatus& status) {
  const proto::AgentStatus& agent = status.agent();
  std::string probes = fmt::format("{:.2f}% of a core in all", agent.probe_overhead() * 100);
  if (agent.probe_hit_ns() != 0)
    probes += fmt::format(", at {} ns a hit", format_count(agent.probe_hit_ns()));
  std::string detached = format_count(agent.sheds()) + " for passing a budget";
  if (agent.sheds() != 0)
    detached += "; the slowest took " + format_duration(agent.slowest_shed_ns());
  return status_row("Scope", scope_text(status)) +
         status_row("Processes", fmt::format("{} watched, {} of them with allocator probes",
                                             format_count(agent.watched_processes()),
                                             format_count(agent.probed_processes()))) +
         status_row("Probes", probes) + status_row("Detached", detached) +
         status_row("Events", fmt::format("{}, of which {} were unwound by the daemon",
                                          format_count(status.events()),
                                          format_count(status.deferred_stacks()))) +
         status_row("Files", format_count(status.files_parsed()) + " parsed");
}

std::string loss_rows(const proto::DaemonStatus& status) {
  return status_row("Lost", fmt::format("{} events, {} processes, {} perf records, {} deaths",
                                        format_count(status.lost_events()),
                                        format_count(status.lost_processes()),
                                        format_count(status.lost_side_band_records()),
                                        format_count(status.agent().missed_deaths()))) +
         status_row("Evictions", format_count(status.agent().evictions()) +
                                     " of a process's stacks, at the memory cap");
}

std::string cost_rows(const proto::DaemonStatus& status) {
  const proto::AgentStatus& agent = status.agent();
  const double share = static_cast<double>(agent.cpu_ns()) /
                       static_cast<double>(std::max<uint64_t>(status.uptime_ns(), 1));
  return status_row("Own CPU", fmt::format("{}, or {:.2f}% of a core since the start",
                                           format_duration(agent.cpu_ns()), share * 100)) +
         status_row("Own memory", fmt::format("{} ({} of it under the cap), and {} in the kernel",
                                              format_bytes(agent.memory_bytes()),
                                              format_bytes(agent.model_bytes()),
                                              format_bytes(agent.bpf_bytes())));
}

std::string status_text(const proto::DaemonStatus& status, const std::string& socket) {
  std::string text =
      fmt::format("alloctraced {} (PID {}) is tracing, and has been up for {}\n",
                  printable(status.version()), status.pid(), format_duration(status.uptime_ns()));
  text += status_row("Socket", printable(socket));
  text += status_row("Features", fmt::format("mapping calls through {}; return probes {}",
                                             printable(status.agent().mapping_hook()),
                                             status.return_probes() ? "on" : "off"));
  text += status_row("Captures",
                     fmt::format("{} running, {} finished and kept ({})", status.running_captures(),
                                 status.finished_captures(), format_bytes(status.kept_bytes())));
  if (!status.restricted())
    return text + activity_rows(status) + loss_rows(status) + cost_rows(status);
  return text + "The captures are your own. The rest is for root and the daemon's access group.\n";
}

}  // namespace

int status_command(const QueryArguments& arguments) {
  const auto status =
      api::DaemonClient::require(arguments.socket).and_then(&api::DaemonClient::status);
  if (!status) return failure(status.error());
  return print(arguments.json
                   ? api::to_json(*status, api::JsonLayout::kIndented)
                   : status_text(*status, api::find_daemon_socket(arguments.socket).path));
}

}  // namespace alloctrace::cli
