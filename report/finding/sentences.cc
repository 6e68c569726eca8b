#include "report/finding/sentences.h"

#include <fmt/format.h>

#include "base/text.h"
#include "base/units.h"
#include "report/function_names.h"

namespace alloctrace::report {

using proto::Process;

bool is_estimated(const Table& table) {
  if (!info(table.view).of_heap) return is_of_first_touch(table.view);
  return table.view == View::kPinned || heap_sample_bytes(table.recording, table.processes) > 0;
}

std::string window_of_heap(const Processes& processes) {
  uint64_t longest_ns = 0;
  for (const Process* process : processes) {
    if (!process->predates_window() && !heap_began_late(*process)) return "";
    const uint64_t start_ns = std::max(process->start_ns(), process->heap_window().start_ns());
    longest_ns = std::max(longest_ns, process->end_ns() - std::min(process->end_ns(), start_ns));
  }
  return fmt::format(" from the last {}", format_duration(longest_ns));
}

std::string frame_text(const Table& table, const DisplayFrame& frame, bool other_lines) {
  constexpr size_t kFindingNameColumns = 60;
  std::string name = shorten_function(without_signature(frame.name), kFindingNameColumns);
  if (table.stacks.grouping() == Grouping::kModule || !frame.named) return name;
  const bool has_line = frame.line != 0 && table.stacks.grouping() != Grouping::kFunction;
  const std::string_view file = frame.file.empty() ? table.stacks.module(frame).path() : frame.file;
  const std::string place = shorten(base_name(file), kFindingNameColumns);
  if (has_line)
    return fmt::format("{} at {}:{}{}", name, place, frame.line,
                       other_lines ? " and elsewhere" : "");
  return place.empty() ? name : fmt::format("{} in {}", name, place);
}

}  // namespace alloctrace::report
