#include "cli/status_command.h"

#include "base/text.h"
#include "base/units.h"
#include "cli/daemon_client.h"
#include "daemon/server/api_encoding.h"

namespace alloctrace::cli {
namespace {

std::string as_text(const proto::DaemonStatus& status, const std::string& socket) {
  std::string text =
      fmt::format("alloctraced {} (PID {}) is ready, and has been for {}\n",
                  printable(status.version()), status.pid(), format_duration(status.uptime_ns()));
  const auto row = [&text](std::string_view label, const std::string& value) {
    text += fmt::format("  {:<10}{}\n", label, value);
  };
  row("Socket", printable(socket));
  row("Scope", status.scope_pid() == 0
                   ? "the whole host"
                   : fmt::format("process {} and its descendants", status.scope_pid()));
  row("Captures", fmt::format("{} running, {} finished and kept ({})", status.running_captures(),
                              status.finished_captures(), format_bytes(status.kept_bytes())));
  row("Processes", format_count(status.traced_processes()) + " traced now");
  row("Events", fmt::format("{}, of which {} were unwound by the daemon",
                            format_count(status.events()), format_count(status.deferred_stacks())));
  row("Files", format_count(status.files_parsed()) + " parsed");
  row("Lost", fmt::format("{} events, {} processes, {} side-band records",
                          format_count(status.lost_events()), format_count(status.lost_processes()),
                          format_count(status.lost_side_band_records())));
  if (!status.return_probes()) {
    row("Probes", "return probes are off, by --no-return-probes or because of the kernel");
  }
  return text;
}

}  // namespace

Result<std::string> describe_status(const std::optional<std::string>& socket, bool json) {
  const DaemonSocket found = find_daemon_socket(socket);
  const auto connected = DaemonClient::connect(found);
  if (!connected) return fail(connected.error());
  const std::optional<DaemonClient>& client = *connected;
  if (!client) return fail(no_daemon_error(found));
  const auto status = client->status();
  if (!status) return fail(status.error());
  if (json) return server::to_json(*status, server::JsonLayout::kIndented);
  return as_text(*status, found.path);
}

}  // namespace alloctrace::cli
