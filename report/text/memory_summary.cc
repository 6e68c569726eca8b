// The lines of a text report on RSS, fragmentation, growth and leak classes.
#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "report/function_names.h"
#include "report/table/breakdowns.h"
#include "report/text/sections.h"

namespace alloctrace::report {
namespace {

using proto::Process;

constexpr size_t kScreenAccounts = 5;
constexpr size_t kScreenRising = 3;

std::string size_text(Sum bytes) { return format_size(bytes, View::kResident); }

std::string rss_text(const Process& process, const MemoryAccount& account) {
  std::string explained =
      size_text(account.explained.bytes) + " explained" + format_error(account.explained);
  if (!account.rss) return "unknown; " + explained;
  std::string text =
      fmt::format("{}: {}, {} file-backed, {} unexplained", size_text(account.rss->total),
                  explained, size_text(account.rss->file), size_text(account.rss->unexplained));
  if (process.end_swap_bytes() > 0) {
    text += fmt::format("; {} more is in swap", size_text(process.end_swap_bytes()));
  }
  return text;
}

std::string heap_text(const Process& process, const MemoryAccount& account) {
  if (!account.live) return "no figures" + because(process.heap_window().reason());
  const std::string live = size_text(*account.live);
  if (!account.gap) {
    return fmt::format("{} was live {} before the end; nothing is known since", live,
                       format_duration(heap_age_ns(process).value_or(0)));
  }
  const std::string both =
      fmt::format("{} live, {} resident", live, size_text(account.explained.bytes));
  if (*account.gap <= 0) return both + ": no gap";
  return fmt::format("{}: a gap of {} (free chunks{} or other memory)", both,
                     size_text(magnitude(*account.gap)),
                     heap_began_late(process) ? ", older blocks" : "");
}

void write_account(const Table& table, const Process& process, Page& page) {
  const MemoryAccount account = account_of(table.recording, process);
  page.field("RSS", rss_text(process, account));
  if (account.live || process.has_heap_window()) page.field("Heap", heap_text(process, account));
  page.field("Reserved", fmt::format("{} of address space, mapped in the window, resident or not",
                                     size_text(account.reserved)));
}

std::vector<std::string> account_cells(const Process& process, const MemoryAccount& account) {
  constexpr size_t kNameColumns = 15;
  const auto of_rss = [&](Sum MemoryAccount::Rss::*part) {
    return account.rss ? size_text((*account.rss).*part) : "-";
  };
  std::string live = account.live ? size_text(*account.live) : "-";
  if (const auto age = heap_age_ns(process)) live += format_age(age);
  return {shorten(process.name(), kNameColumns),
          std::to_string(process.pid()),
          of_rss(&MemoryAccount::Rss::total),
          size_text(account.explained.bytes),
          of_rss(&MemoryAccount::Rss::file),
          of_rss(&MemoryAccount::Rss::unexplained),
          live,
          size_text(account.reserved)};
}

void write_account_table(const Table& table, const Processes& processes, bool whole, Page& page) {
  std::vector<std::pair<const Process*, MemoryAccount>> accounts;
  accounts.reserve(processes.size());
  for (const Process* process : processes) {
    accounts.emplace_back(process, account_of(table.recording, *process));
  }
  const auto size = [](const MemoryAccount& account) {
    return account.rss ? account.rss->total : account.explained.bytes;
  };
  std::stable_sort(accounts.begin(), accounts.end(),
                   [&](const auto& a, const auto& b) { return size(a.second) > size(b.second); });
  const size_t count = whole ? accounts.size() : std::min(accounts.size(), kScreenAccounts);

  std::vector<std::vector<std::string>> lines{{"PROCESS", "PID", "RSS", "EXPLAINED", "FILE-BACKED",
                                               "UNEXPLAINED", "LIVE HEAP", "RESERVED"}};
  for (size_t i = 0; i < count; ++i) {
    lines.push_back(account_cells(*accounts[i].first, accounts[i].second));
  }
  std::vector<size_t> widths(lines.front().size());
  for (const auto& cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], width(cells[i]));
  }
  page.line();
  for (const auto& cells : lines) {
    std::string text = cells[0] + std::string(widths[0] - width(cells[0]), ' ');
    for (size_t i = 1; i < cells.size(); ++i) text += fmt::format("  {:>{}}", cells[i], widths[i]);
    page.line(text);
  }
  if (count < accounts.size()) {
    page.line(fmt::format("... {}; --top N lists all",
                          counted(accounts.size() - count, "smaller process")));
  }
}

void write_rising_process(const Table& table, const Process& process, size_t stacks, Page& page) {
  const proto::Growth& growth = process.growth();
  page.field(
      "Rising",
      fmt::format("{}: {}/s, {} in the last {}{}", describe(process),
                  format_change(growth.bytes_per_second(), View::kGrowth, Unit::kBytes),
                  format_change(grown_bytes({&process}), View::kGrowth, Unit::kBytes),
                  format_duration(process.end_ns() - std::min(process.end_ns(), growth.since_ns())),
                  stacks > 0 ? "; see --view growth" : ""));
  if (stacks == 0) return;
  const auto grown =
      build_table(table.recording, table.stacks, {&process}, View::kGrowth, Unit::kBytes);
  if (!grown) return;  // too large a table, as --view growth will say
  for (size_t rank = 0; rank < std::min(stacks, grown->rows.size()); ++rank) {
    const Row& row = grown->rows[rank];
    if (row.change() <= 0) break;
    const std::string change = format_change(row.change(), View::kGrowth, Unit::kBytes) + "  ";
    page.field("", change + one_line_stack(*grown, row,
                                           page.columns() - Page::kLabelColumns - change.size()));
  }
}

}  // namespace

void write_memory_accounts(const Table& table, bool whole, Page& page) {
  if (!has_view(table.recording, table.processes, View::kResident)) return;
  Processes holders = table.processes;
  std::erase_if(holders, [](const Process* p) { return p->fate() == Process::FATE_REPLACED; });
  if (holders.size() == 1) return write_account(table, *holders.front(), page);
  // The many short-lived processes of a build would only push its stacks off the screen.
  const bool wanted = whole || table.view == View::kResident ||
                      table.recording.origin() == proto::Recording::ORIGIN_AGENT;
  if (wanted && !holders.empty()) write_account_table(table, holders, whole, page);
}

void write_rising(const Table& table, bool whole, Page& page) {
  Processes rising = table.processes;
  std::erase_if(rising, [](const Process* process) { return !process->growth().rising(); });
  std::stable_sort(rising.begin(), rising.end(), [](const Process* a, const Process* b) {
    return a->growth().bytes_per_second() > b->growth().bytes_per_second();
  });
  const size_t count = whole ? rising.size() : std::min(rising.size(), kScreenRising);
  size_t stacks = whole || rising.size() == 1 ? kScreenRising : 1;
  if (table.view == View::kGrowth) stacks = 0;
  for (size_t i = 0; i < count; ++i) write_rising_process(table, *rising[i], stacks, page);
  if (count < rising.size()) {
    page.field("Rising", counted(rising.size() - count, "more process") + "; --top N lists all");
  }
}

void write_leak_summary(const Table& table, Page& page) {
  if (!has_view(table.recording, table.processes, View::kLost)) return;
  const LeakAccount account = leaks_of(table.processes);
  for (size_t i = 0; i < account.size(); ++i) {
    page.field(i == 0 ? "Leaks" : "", fmt::format("{:>15}: {} in {}", kLeakClasses.at(i).name,
                                                  counted(account.at(i).bytes, "byte"),
                                                  counted(account.at(i).count, "block")));
  }
}

}  // namespace alloctrace::report
