#include "report/finding.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "base/units.h"
#include "proto/outside_heap.h"
#include "report/empty_view.h"
#include "report/function_names.h"
#include "report/phrases.h"
#include "report/table/breakdowns.h"
#include "report/table/leading_site.h"
#include "report/table/outside_heap.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace {

using proto::Process;

constexpr size_t kFindingNameColumns = 60;

bool any_has_fate(const Processes& processes, Process::Fate fate) {
  return std::ranges::count(processes, fate, &Process::fate) != 0;
}

bool is_estimated(const Table& table) {
  if (!info(table.view).of_heap) return is_of_first_touch(table.view);
  return table.view == View::kPinned || heap_sample_bytes(table.recording, table.processes) > 0;
}

std::string who_text(const Processes& processes) {
  if (!has_several_pids(processes)) return describe(*processes.back());
  return counted(count_pids(processes), "process");
}

std::string value_text(const Table& table, Sum value) {
  return format_figure(value * table.scale.step, table.view, table.unit);
}

// " in the last 30 s", where older blocks are missing.
std::string window_of_heap(const Processes& processes) {
  uint64_t longest_ns = 0;
  for (const Process* process : processes) {
    if (!process->predates_window() && !heap_began_late(*process)) return "";
    const uint64_t start_ns = std::max(process->start_ns(), process->heap_window().start_ns());
    longest_ns = std::max(longest_ns, process->end_ns() - std::min(process->end_ns(), start_ns));
  }
  return fmt::format(" from the last {}", format_duration(longest_ns));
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
  const std::string who = who_text(summed_in(table.processes, table.view));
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

// "new_session at app.c:6"
std::string frame_text(const Table& table, const DisplayFrame& frame, bool other_lines) {
  if (table.stacks.grouping() == Grouping::kSize) return fmt::format("blocks of {}", frame.name);
  if (table.stacks.grouping() == Grouping::kAge) return fmt::format("blocks {}", frame.name);
  const std::string name = shorten_function(without_signature(frame.name), kFindingNameColumns);
  if (table.stacks.grouping() == Grouping::kModule || !frame.named) return name;
  const bool has_line = frame.line != 0 && table.stacks.grouping() != Grouping::kFunction;
  const std::string_view file = frame.file.empty() ? table.stacks.module(frame).path() : frame.file;
  const std::string place = shorten(base_name(file), kFindingNameColumns);
  if (has_line)
    return fmt::format("{} at {}:{}{}", name, place, frame.line,
                       other_lines ? " and elsewhere" : "");
  return place.empty() ? name : fmt::format("{} in {}", name, place);
}

std::string_view verb_of_site(const Table& table) {
  if (table.stacks.grouping() == Grouping::kSize) return "is in blocks of";
  if (table.stacks.grouping() == Grouping::kAge) return "is";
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
  const std::string share =
      format_share(site.value, site.whole) + (site.may_be_more ? " or more" : "");
  const std::string_view of = table.compares() ? "the growth" : "it";
  const std::string_view verb = verb_of_site(table);
  if (site.value * kStandsOut < site.whole)
    return fmt::format("Nothing stands out: {} of {} {} {}.", share, of, verb, text);
  return fmt::format("{} of {} {} {}.", site.value == site.whole ? "All" : share, of, verb, text);
}

// Pages say nothing of who holds them. Where the memory is not malloc's, nothing else does.
std::string first_touch_sentence(const Table& table, const Process& process) {
  constexpr std::string_view kKnown = "Only first touch is known, not who holds it";
  const bool follows_heap = follows_a_heap({&process}) && !heap_age_ns(process);
  if (follows_heap && !is_empty({&process}, View::kLive)) {
    return fmt::format(
        "This is who first touched the pages; --view live shows who holds the heap{}.",
        window_of_heap({&process}));
  }
  const auto parts = find_outside_heap({&process});
  const bool is_outside =
      !parts.empty() && parts[0].needs_warning() && parts[0].kind != OutsideKind::kOlderMappings;
  if (follows_heap || is_outside || table.recording.origin() == proto::Recording::ORIGIN_RUN)
    return fmt::format("{}.", kKnown);
  if (process.fate() == Process::FATE_RUNNING)
    return fmt::format("{}: run `alloctrace capture --pid {}`.", kKnown, process.pid());
  return fmt::format("{}: after a restart, run `alloctrace attach --pid PID`.", kKnown);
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

// Empty unless the agent has flagged a process.
std::string rising_sentence(const Table& table) {
  Processes rising =
      those_that(table.processes, [](const Process& one) { return one.growth().rising(); });
  if (rising.empty()) return "";
  std::ranges::stable_sort(rising, std::greater(),
                           [](const Process* one) { return one->growth().bytes_per_second(); });
  const Process& fastest = *rising.front();
  return fmt::format(
      "{} was rising by {} a minute{}{}.",
      has_several_pids(table.processes) ? describe(fastest) : "It",
      format_size(60 * magnitude(fastest.growth().bytes_per_second()), View::kGrowth),
      rising.size() > 1 ? ", and " + counted(rising.size() - 1, "other process") + " by less" : "",
      table.view == View::kGrowth ? "" : "; see --view growth");
}

// The peak and what remains of it are easily taken for one another.
std::string other_moment_sentence(const Table& table) {
  constexpr Sum kFarAbove = 2;
  if ((table.view != View::kLive && table.view != View::kPeak) || table.compares()) return "";
  const Sum peak = total_of(table.processes, View::kPeak).bytes;
  const Sum live = total_of(table.processes, View::kLive).bytes;
  if (table.view == View::kLive) {
    if (peak <= kFarAbove * live) return "";
    return fmt::format("The heap peaked at {}; see --view peak.", format_size(peak, View::kPeak));
  }
  if (live == 0) return "";
  return fmt::format("At the end, {} was not freed; see --view live.",
                     format_size(live, View::kLive));
}

// "RSS grows, and nothing leaks": for the process where the gap is widest, if it is most of the
// RSS.
std::string gap_sentence(const Table& table) {
  if (table.compares()) return "";
  const Process* widest = nullptr;
  RssParts split;
  for (const Process* process : table.processes) {
    const std::optional<RssParts> parts = rss_parts_of(*process);
    if (!parts || (widest != nullptr && parts->gap() <= split.gap())) continue;
    widest = process;
    split = *parts;
  }
  constexpr std::array kUnused{RssParts::kOverhead, RssParts::kFree, RssParts::kPinned,
                               RssParts::kAllocator, RssParts::kStacks};
  Sum unused = 0;
  RssParts::Index largest = kUnused[0];
  for (const RssParts::Index part : kUnused) {
    unused += split[part];
    if (split[part] > split[largest]) largest = part;
  }
  if (unused < proto::kLeastMissingBytes || unused <= split.rss / 2) return "";
  // Pinned pages also keep an allocator from giving back the free ones between them.
  const bool is_pinned = largest == RssParts::kPinned || split[RssParts::kPinned] > split.live_heap;
  const std::string_view advice = is_pinned && table.view != View::kPinned
                                      ? "--view pinned shows the blocks that keep it"
                                      : "--details has the other parts";
  return fmt::format(
      "{} RSS was {} for a live heap of {}: about {} is {}; {}.",
      has_several_pids(table.processes) ? "In " + describe(*widest) + ", the" : "The",
      format_size(split.rss, View::kResident), format_size(split.live_heap, View::kLive),
      format_size(split[largest], View::kResident), kRssParts.at(largest).name, advice);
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
    paragraphs.push_back(other_moment_sentence(table));
  }
  paragraphs.push_back(gap_sentence(table));
  paragraphs.push_back(rising_sentence(table));
  std::erase(paragraphs, "");
  return paragraphs;
}

}  // namespace alloctrace::report
