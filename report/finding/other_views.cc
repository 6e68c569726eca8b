// What a finding adds about the memory that its own view does not show.
#include <fmt/format.h>

#include "report/finding/sentences.h"
#include "report/table/heap_growth.h"
#include "report/table/outside_heap.h"
#include "report/table/rss_gap.h"

namespace alloctrace::report {

std::string rising_sentence(const Table& table) {
  const proto::Process* fastest = fastest_rising(table.processes);
  if (fastest == nullptr) return "";
  std::string text = fmt::format(
      "{} was rising by {} a minute", has_several_pids(table.processes) ? describe(*fastest) : "It",
      format_size(60 * magnitude(fastest->growth().bytes_per_second()), View::kGrowth));
  const proto::Usage* holder = find_growing_holder(*fastest);
  if (const DisplayFrame* site = holder ? site_of(table, *fastest, *holder) : nullptr) {
    text += ", and the heap grew most in " + frame_text(table, *site, false);
  } else if (table.view != View::kGrowth) {
    text += "; see --view growth";
  }
  const auto rising = static_cast<Sum>(std::ranges::count_if(
      table.processes, [](const proto::Process* one) { return one->growth().rising(); }));
  if (rising == 1) return text + ".";
  return fmt::format("{}. So {} {}.", text, rising == 2 ? "was" : "were",
                     counted(rising - 1, "other process"));
}

// What is too small or too well known for a warning.
std::string outside_heap_sentence(const Table& table) {
  if (!info(table.view).of_heap) return "";
  for (const OutsidePart& part : find_outside_heap(table.processes)) {
    if (part.needs_warning()) return "";
    if (!part.is_missed_heap() || part.kind != OutsideKind::kRuntimeHeap) continue;
    return fmt::format("The heap views leave out {} in {}.{}",
                       format_size(part.bytes, View::kResident), part.what,
                       tool_for(part.what, *part.process));
  }
  if (table.rows.empty()) return "";
  const proto::Process& process = *table.rows.front().largest_part().process;
  const std::string_view heap = runtime_heap_of(process);
  return heap.empty()
             ? ""
             : fmt::format("The heap views leave out {}.{}", heap, tool_for(heap, process));
}

std::string gap_sentence(const Table& table) {
  const std::optional<RssGap> gap = table.compares() ? std::nullopt : find_rss_gap(table.processes);
  if (!gap) return "";
  const std::string_view advice = table.view == View::kPinned ? ""
                                  : gap->is_from_pinning()
                                      ? "; --view pinned shows the blocks that keep it"
                                      : "; --details has the other parts";
  return fmt::format(
      "{} RSS was {} for a live heap of {}: about {} is {}{}.",
      has_several_pids(table.processes) ? "In " + describe(*gap->process) + ", the" : "The",
      format_size(gap->split.rss, View::kResident), format_size(gap->split.live_heap, View::kLive),
      format_size(gap->split[gap->largest], View::kResident), kRssParts.at(gap->largest).name,
      advice);
}

// The peak and what remains of it are easily taken for one another.
std::string other_moment_sentence(const Table& table) {
  constexpr Sum kFarAbove = 2;
  if (table.compares() || table.rows.empty()) return "";
  if (table.view == View::kPeak) {
    const Sum live = total_of(table.processes, View::kLive).bytes;
    if (live == 0) return "";
    return fmt::format("At the end, {} was not freed; see --view live.",
                       format_size(live, View::kLive));
  }
  if (table.view != View::kLive && table.view != View::kResident && table.view != View::kPinned)
    return "";
  const Sum peak = total_of(table.processes, View::kPeak).bytes;
  if (peak <= kFarAbove * unfiltered_total(table, table.view).bytes) return "";
  return fmt::format("The heap peaked at {}; see --view peak.", format_size(peak, View::kPeak));
}

}  // namespace alloctrace::report
