#include "report/finding/finding.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "report/finding/empty_view.h"
#include "report/finding/sentences.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace {

using proto::Process;

// Those that have a part in the table.
std::string who_text(const Table& table) {
  Processes holders = summed_in(table.processes, table.view);
  if (!table.compares()) {
    std::erase_if(holders, [&](const Process* process) {
      return table.peak ? table.peak->share_of(*process).empty() : is_empty({process}, table.view);
    });
  }
  if (holders.empty()) holders = table.processes;
  if (holders.empty()) return "no process";  // against a base that has some
  if (!has_several_pids(holders)) return describe(*holders.back());
  return counted(count_pids(holders), "process");
}

std::string value_text(const Table& table, Sum value) {
  return format_figure(value * table.scale.step, table.view, table.unit);
}

std::string held_sentence(const Table& table, const std::string& who, const std::string& amount) {
  if (table.age_ns)
    return fmt::format("{} held {} of heap {} ago", who, amount, format_duration(*table.age_ns));
  const std::string window = window_of_heap(summed_in(table.processes, View::kLive));
  if (any_has_fate(table.processes, Process::FATE_RUNNING))
    return fmt::format("{} held {} of heap{}", who, amount, window);
  if (any_has_fate(table.processes, Process::FATE_KILLED))
    return fmt::format("{} held {} of heap{} at death", who, amount, window);
  const bool may_be_freed = lost_events(table.recording, table.processes) > 0;
  return fmt::format("{} ended with {} of heap{} not {}freed", who, amount, window,
                     may_be_freed ? "seen to be " : "");
}

std::string change_sentence(const Table& table, const std::string& who) {
  const std::string change = table.change() == 0
                                 ? "did not change in total"
                                 : fmt::format("{} by {}{}", table.change() > 0 ? "grew" : "shrank",
                                               is_estimated(table) ? "about " : "",
                                               value_text(table, magnitude(table.change())));
  if (table.base == nullptr) return fmt::format("The resident memory of {} {}", who, change);
  return fmt::format("Against the base, the {} view of {} {}", info(table.view).name, who, change);
}

std::string amount_sentence(const Table& table) {
  const std::string who = who_text(table);
  if (table.compares()) return change_sentence(table, who);
  const std::string amount = (is_estimated(table) ? "about " : "") + value_text(table, table.total);
  switch (table.view) {
    case View::kLive: return held_sentence(table, who, amount);
    case View::kPeak: return fmt::format("The heap of {} peaked at {}", who, amount);
    case View::kAllocated: return fmt::format("{} allocated {}", who, amount);
    case View::kTemporary: return fmt::format("{} allocated {} only to free it", who, amount);
    case View::kMapped: return fmt::format("{} had {} of address space mapped", who, amount);
    case View::kFailed: return fmt::format("{} asked in vain for {}", who, amount);
    case View::kResident:
      return fmt::format("{} had {} of anonymous memory in RAM{}", who, amount,
                         end_at_different_times(table.processes) ? ", each at its end" : "");
    case View::kLost: return fmt::format("{} leaked {}", who, amount);
    case View::kPinned:
      return fmt::format("Live blocks of {} kept {} unused in mostly empty pages", who, amount);
    default: return fmt::format("The {} view of {} has {}", info(table.view).name, who, amount);
  }
}

std::string_view verb_of_site(const Table& table) {
  if (table.stacks.grouping() == Grouping::kSize) return "is in blocks of";
  if (table.stacks.grouping() == Grouping::kAge) return "is in blocks";
  return is_of_first_touch(table.view) ? "was touched by" : "comes from";
}

std::string site_sentence(const Table& table, const LeadingSite& site) {
  constexpr Sum kStandsOut = 5;  // one part in so many
  std::string text = frame_text(table, *site.frame, site.has_other_lines);
  if (site.caller != nullptr) {
    text += fmt::format(", {} {}", site.is_direct_caller ? "called by" : "under",
                        frame_text(table, *site.caller, site.caller_has_other_lines));
  }
  if (site.process != nullptr && has_several_pids(table.processes))
    text += fmt::format(", in PID {} ({})", site.process->pid(), site.process->name());
  const bool may_be_more = site.whole - site.looked_at > site.whole / 100;
  const std::string share = format_share(site.value, site.whole) + (may_be_more ? " or more" : "");
  const std::string_view of = table.compares() ? "the growth" : "it";
  const std::string_view verb = verb_of_site(table);
  if (table.row_count > kFindingRows && site.looked_at < site.whole / 2) {
    return fmt::format("It is spread over {}, and {} of the {} largest {} {}.",
                       counted(table.row_count, "stack"), format_share(site.value, site.looked_at),
                       format_count(kFindingRows), verb, text);
  }
  if (site.value * kStandsOut < site.whole)
    return fmt::format("Nothing stands out: {} of {} {} {}.", share, of, verb, text);
  return fmt::format("{} of {} {} {}.", site.value == site.whole ? "All" : share, of, verb, text);
}

}  // namespace

std::vector<std::string> finding_of(const Table& table) {
  std::vector<std::string> paragraphs;
  if (table.rows.empty()) {
    paragraphs.push_back(explain_empty(table));
  } else {
    const std::optional<LeadingSite> site = find_leading_site(table, kFindingRows);
    paragraphs.push_back(fmt::format("{}{}.{}", amount_sentence(table),
                                     table.stacks.has_filters() ? ", after the filters" : "",
                                     site ? " " + site_sentence(table, *site) : ""));
    paragraphs.push_back(certainty_sentence(table, site));
  }
  for (const auto& sentence :
       {rising_sentence, outside_heap_sentence, gap_sentence, other_moment_sentence})
    paragraphs.push_back(sentence(table));
  std::erase(paragraphs, "");
  return paragraphs;
}

}  // namespace alloctrace::report
