#include <unistd.h>

#include <algorithm>

#include "api/daemon_client.h"
#include "api/encoding.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/preload.h"
#include "cli/process_table.h"
#include "cli/terminal.h"
#include "report/text/page.h"

namespace alloctrace::cli {
namespace {

// The commands are on lines of their own, unwrapped, so that they can be copied.
void advise_sampler(const proto::ProcessList& list, report::Page& notes) {
  const auto& processes = list.processes();
  const auto first = std::ranges::find_if(processes, &proto::WatchedProcess::sampler_advised);
  if (first == processes.end()) return;
  const auto others = std::ranges::count_if(processes, &proto::WatchedProcess::sampler_advised) - 1;
  notes.paragraph(
      "",
      fmt::format("{} (PID {}){} allocate{} too often for probes. The sampler profiles such a heap "
                  "for a few nanoseconds a call. To turn it on, start the program with",
                  printable(first->name()), first->pid(),
                  others == 0 ? "" : fmt::format(" and {} more", others), others == 0 ? "s" : ""));
  notes.line("    LD_PRELOAD=" +
             printable(find_sampler_library().value_or("/usr/lib/alloctrace/liballoctrace.so")));
  const auto drop_in = find_sampler_drop_in();
  // Users name their own units, and root must not be handed a command with such a name in it.
  const std::string& unit = first->unit();
  if (!drop_in || !first->cgroup().starts_with("/system.slice/") || !first->container().empty() ||
      !unit.ends_with(".service") || unit.find('\'') != std::string::npos)
    return;
  notes.paragraph("", "or, for its service,");
  notes.line(fmt::format("    install -Dm644 -t '/etc/systemd/system/{}.d' {}", printable(unit),
                         printable(*drop_in)));
  notes.line(
      fmt::format("    systemctl daemon-reload && systemctl restart -- '{}'", printable(unit)));
}

std::string process_list_text(const proto::ProcessList& list) {
  using proto::WatchedProcess;
  report::Page page(columns_of(STDOUT_FILENO));
  const ProcessTable table = lay_out(list, page.columns(), /*numbers_reasons=*/true);
  page.line(table.heading);
  for (const std::string& row : table.rows) page.line(row);

  report::Page notes(page.columns());
  for (size_t i = 0; i < table.reasons.size(); ++i) {
    notes.paragraph(fmt::format("[{}] ", i + 1), table.reasons[i]);
  }
  if (std::ranges::any_of(list.processes(), &WatchedProcess::rising)) {
    notes.paragraph("*   ", "keeps rising; `alloctrace dump --pid PID` shows the stacks that grew");
  }
  for (const WatchedProcess& process : list.processes()) {
    if (process.lost_events() == 0) continue;
    notes.paragraph("", fmt::format("Process {} lost {} events, so its heap figure may be wrong. "
                                    "So may its growth.",
                                    process.pid(), format_count(process.lost_events())));
  }
  advise_sampler(list, notes);
  if (list.restricted()) {
    notes.paragraph("", "Only processes that you could ptrace are listed; use sudo to see all.");
  }
  return page.text() + (notes.text().empty() ? "" : "\n") + notes.text();
}

}  // namespace

int ps_command(const QueryArguments& arguments) {
  auto list = api::DaemonClient::require(arguments.socket).and_then(&api::DaemonClient::processes);
  if (!list) return failure(list.error());
  sort_processes(*list, ProcessOrder::kRss);
  return print(arguments.json ? api::to_json(*list, api::JsonLayout::kIndented)
                              : process_list_text(*list));
}

}  // namespace alloctrace::cli
