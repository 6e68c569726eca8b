#include <unistd.h>

#include <algorithm>

#include "base/units.h"
#include "cli/agent_commands.h"
#include "cli/daemon_client.h"
#include "cli/process_table.h"
#include "cli/terminal.h"
#include "daemon/report/text_page.h"
#include "daemon/server/api_encoding.h"

namespace alloctrace::cli {
namespace {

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
    notes.paragraph("", fmt::format("Process {} lost {} events, so its heap figure may be wrong.",
                                    process.pid(), format_count(process.lost_events())));
  }
  if (list.restricted()) {
    notes.paragraph("", "Only processes that you could ptrace are listed; use sudo to see all.");
  }
  return page.text() + (notes.text().empty() ? "" : "\n") + notes.text();
}

}  // namespace

int ps_command(const PsArguments& arguments) {
  auto list = DaemonClient::require(arguments.socket).and_then(&DaemonClient::processes);
  if (!list) return failure(list.error());
  sort_processes(*list, ProcessOrder::kRss);
  return print(arguments.json ? server::to_json(*list, server::JsonLayout::kIndented)
                              : process_list_text(*list));
}

}  // namespace alloctrace::cli
