#include <unistd.h>

#include <algorithm>

#include "api/daemon_client.h"
#include "api/encoding.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/process_table.h"
#include "cli/terminal.h"
#include "report/text/page.h"

namespace alloctrace::cli {
namespace {

// The command is on a line of its own, unwrapped, so that it can be copied.
void advise_sampler(const proto::ProcessList& list, report::Page& notes) {
  const auto& processes = list.processes();
  const auto is_advised = [](const auto& row) { return row.sampler_advised() && row.pid() != 0; };
  const auto first = std::ranges::find_if(processes, is_advised);
  if (first == processes.end()) return;
  const auto others = std::ranges::count_if(processes, is_advised) - 1;
  notes.paragraph(
      "",
      fmt::format("{} (PID {}){} allocate{} too often for probes. The sampler profiles such a heap "
                  "for a few nanoseconds a call, and goes in without a restart:",
                  printable(first->name()), first->pid(),
                  others == 0 ? "" : fmt::format(" and {} more", others), others == 0 ? "s" : ""));
  notes.line(fmt::format("    alloctrace attach --pid {}", first->pid()));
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
  if (std::ranges::count(list.processes(), 0U, &WatchedProcess::pid) != 0)
    notes.paragraph("", "A process outside this PID namespace has no PID here.");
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
