#include "cli/process_table.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "api/live_heap.h"
#include "base/container.h"
#include "base/text.h"
#include "base/units.h"
#include "report/function_names.h"

namespace alloctrace::cli {
namespace {

using proto::WatchedProcess;

struct ProcessColumn {
  const char* title;
  bool numeric;
};

constexpr std::array<ProcessColumn, 8> kProcessColumns{{{"PID", true},
                                                        {"PROCESS", false},
                                                        {"UNIT/CONTAINER", false},
                                                        {"RSS", true},
                                                        {"LIVE HEAP", true},
                                                        {"GROWTH/MIN ", true},
                                                        {"OVERHEAD", true},
                                                        {"SOURCE", false}}};
// These shrink when the table is too wide, in this order, down to their titles' widths.
constexpr std::array<size_t, 2> kShrinkableColumns{2, 1};

using ProcessCells = std::array<std::string, kProcessColumns.size()>;

std::string unit_cell(const WatchedProcess& process) {
  if (!process.container().empty()) return printable(container_of(process).full_name());
  return process.unit().empty() ? "-" : printable(process.unit());
}

std::string short_age(uint64_t age_ns) {
  const uint64_t seconds = age_ns / 1'000'000'000;
  for (const auto& [unit, letter] : {std::pair{86'400U, 'd'}, {3600U, 'h'}, {60U, 'm'}}) {
    if (seconds >= unit) return fmt::format("{}{}", seconds / unit, letter);
  }
  return fmt::format("{}s", seconds);
}

std::string heap_cell(const WatchedProcess& process) {
  if (process.dated_heap_bytes() == 0) return api::LiveHeap().add(process).text();
  return fmt::format("{} {} ago", format_bytes(process.dated_heap_bytes()),
                     short_age(process.dated_heap_age_ns()));
}

std::string growth_cell(const WatchedProcess& process) {
  const int64_t rate = process.growth_bytes_per_second();
  const uint64_t size = rate < 0 ? -static_cast<uint64_t>(rate) : static_cast<uint64_t>(rate);
  const std::string figure = rate == 0 ? "-" : (rate < 0 ? "-" : "+") + format_bytes(size * 60);
  return figure + (process.rising() ? "*" : " ");
}

const char* source_cell(const WatchedProcess& process) {
  switch (process.source()) {
    case WatchedProcess::SOURCE_SAMPLER: return "sampler";
    case WatchedProcess::SOURCE_PROBES: return "probes";
    case WatchedProcess::SOURCE_PAGES: return "pages";
    default: return "none";
  }
}

ProcessCells cells_of(const WatchedProcess& process) {
  const bool probed = process.source() == WatchedProcess::SOURCE_PROBES ||
                      process.source() == WatchedProcess::SOURCE_SAMPLER;
  return {process.pid() != 0 ? std::to_string(process.pid()) : "-",
          printable(process.name()),
          unit_cell(process),
          format_bytes(process.resident_bytes()),
          heap_cell(process),
          growth_cell(process),
          probed ? fmt::format("{:.2f}%", process.overhead() * 100) : "-",
          source_cell(process)};
}

std::vector<std::string> align_cells(const std::vector<ProcessCells>& rows, size_t columns) {
  std::array<size_t, kProcessColumns.size()> widths{};
  for (const ProcessCells& cells : rows) {
    for (size_t i = 0; i < widths.size(); ++i)
      widths[i] = std::max(widths[i], report::width(cells[i]));
  }
  size_t gap = 2;
  const auto excess = [&] {
    const size_t total = std::accumulate(widths.begin(), widths.end(), gap * (widths.size() - 1));
    return total - std::min(total, columns);
  };
  for (const size_t i : kShrinkableColumns) {
    widths[i] -= std::min(excess(), widths[i] - report::width(kProcessColumns[i].title));
    if (excess() > 0) gap = 1;
  }

  std::vector<std::string> lines;
  for (const ProcessCells& cells : rows) {
    std::string& line = lines.emplace_back();
    for (size_t i = 0; i < widths.size(); ++i) {
      const std::string text = report::shorten(cells[i], widths[i]);
      const std::string padding(widths[i] - report::width(text), ' ');
      line +=
          (kProcessColumns[i].numeric ? padding + text : text + padding) + std::string(gap, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
  }
  return lines;
}

}  // namespace

void sort_processes(proto::ProcessList& list, ProcessOrder order) {
  const auto figure = [order](const WatchedProcess& process) -> double {
    switch (order) {
      case ProcessOrder::kRss: return static_cast<double>(process.resident_bytes());
      case ProcessOrder::kHeap: return static_cast<double>(process.live_heap_bytes());
      case ProcessOrder::kGrowth: return static_cast<double>(process.growth_bytes_per_second());
      case ProcessOrder::kOverhead: return process.overhead();
      default: return 0;
    }
  };
  auto& processes = *list.mutable_processes();
  std::sort(processes.pointer_begin(), processes.pointer_end(),
            [&](const WatchedProcess* a, const WatchedProcess* b) {
              if (order == ProcessOrder::kName && a->name() != b->name())
                return a->name() < b->name();
              return std::pair(figure(*b), a->pid()) < std::pair(figure(*a), b->pid());
            });
}

ProcessTable lay_out(const proto::ProcessList& list, size_t columns, bool numbers_reasons) {
  ProcessTable table;
  std::vector<ProcessCells> rows(1);
  std::ranges::transform(kProcessColumns, rows[0].begin(), &ProcessColumn::title);
  std::map<std::string_view, size_t> numbers;
  for (const WatchedProcess& process : list.processes()) {
    rows.push_back(cells_of(process));
    if (!numbers_reasons || process.reason().empty()) continue;
    const auto [number, is_new] = numbers.emplace(process.reason(), numbers.size() + 1);
    if (is_new) table.reasons.push_back(printable(process.reason()));
    rows.back().back() += fmt::format(" [{}]", number->second);
  }
  const std::vector<std::string> lines = align_cells(rows, columns);
  table.heading = lines.front();
  table.rows.assign(lines.begin() + 1, lines.end());
  return table;
}

}  // namespace alloctrace::cli
