#include <fmt/format.h>

#include <cmath>

#include "report/finding/empty_view.h"
#include "report/finding/sentences.h"
#include "report/table/outside_heap.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace {

using proto::Process;

// Empty where the memory is not malloc's, since no command of ours then finds its holder.
std::string command_for_holder(const Table& table, const Process& process, bool follows_heap) {
  const auto parts = find_outside_heap({&process});
  if (table.recording.origin() == proto::Recording::ORIGIN_RUN ||
      (follows_heap && !heap_began_late(process) && !process.predates_window()) ||
      (!parts.empty() && parts[0].needs_warning() &&
       parts[0].kind != OutsideKind::kOlderMappings)) {
    return "";
  }
  if (follows_heap) return ": trace it from its start with `alloctrace run`";
  if (process.fate() != Process::FATE_RUNNING)
    return ": after a restart, run `alloctrace attach --pid PID`";
  const std::string_view unseen = heap_unseen_by_capture(process);
  return fmt::format(": run `alloctrace capture --pid {}`{}{}", process.pid(),
                     unseen.empty() ? "" : " for what is not in ", unseen);
}

std::string first_touch_sentence(const Table& table, const Process& process) {
  const bool follows_heap = follows_a_heap({&process}) && !heap_age_ns(process);
  if (!follows_heap || is_empty({&process}, View::kLive)) {
    return fmt::format("Only first touch is known, not who holds it{}.",
                       command_for_holder(table, process, follows_heap));
  }
  return fmt::format("This is who first touched the pages; --view live shows who holds the heap{}.",
                     window_of_heap({&process}));
}

std::string exactness_sentence(const Table& table, const std::optional<LeadingSite>& site) {
  std::vector<Warning> warnings = find_warnings(table);
  std::erase_if(warnings,
                [](const Warning& one) { return one.is_of_names() || one.is_of_filters(); });
  if (std::ranges::any_of(warnings, &Warning::leaves_figures_in_doubt))
    return "The figures may be incomplete or wrong: see the warnings.";
  if (table.view == View::kPinned)
    return "The figures are estimated from the addresses of the live blocks.";
  if (!is_estimated(table))
    return warnings.empty() ? "The figures are exact."
                            : "Every call was counted, but see the warnings.";
  if (!site || table.compares() || site->figures.variance <= 0)
    return "The figures are estimates from a sample.";
  return fmt::format("The figures are estimates from a sample: that code has {}{}.",
                     format_size(site->figures.bytes, table.view), format_error(site->figures));
}

}  // namespace

std::string certainty_sentence(const Table& table, const std::optional<LeadingSite>& site) {
  constexpr double kFewestSamples = 10;
  const Row& row = site ? *site->row : table.rows.front();
  std::string text = is_of_first_touch(table.view)
                         ? first_touch_sentence(table, *row.largest_part().process)
                         : exactness_sentence(table, site);
  // An estimate from N samples is the square root of N times its standard error.
  if (site && std::pow(static_cast<double>(site->figures.bytes), 2) <
                  kFewestSamples * site->figures.variance) {
    text += " There are too few samples to be sure of the place.";
  }
  if (site && site->row->stack.truncated) text += " That stack is cut short.";
  const bool has_ended = !any_has_fate(table.processes, Process::FATE_RUNNING) &&
                         !any_has_fate(table.processes, Process::FATE_KILLED);
  if (table.view == View::kLive && has_ended && !table.compares() &&
      table.recording.origin() == proto::Recording::ORIGIN_RUN &&
      !has_view(table.recording, table.processes, View::kLost)) {
    text += " `alloctrace run --leaks` tells whether it was still reachable.";
  }
  return text;
}

}  // namespace alloctrace::report
