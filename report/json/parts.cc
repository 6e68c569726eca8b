#include "report/json/parts.h"

#include <cmath>

namespace alloctrace::report::json {
namespace {

std::string hex(uint64_t value) { return fmt::format("{:#x}", value); }

Object figures_object(View view, const Figures& figures, const Figures& less = {}) {
  const bool spacetime = view == View::kSpacetime;
  Object object;
  object
      .change(spacetime ? "byte_nanoseconds" : "bytes",
              static_cast<Change>(figures.bytes - less.bytes))
      .change(spacetime ? "block_nanoseconds" : "count",
              static_cast<Change>(figures.count - less.count));
  return object;
}

// A figure carries its error and its age.
Object side_object(View view, const Figures& figures, bool sampled, std::optional<uint64_t> age) {
  Object object = figures_object(view, figures);
  const bool has_error = view == View::kLive || view == View::kAllocated;
  if (view == View::kResident || (has_error && (sampled || figures.variance > 0))) {
    object.json("standard_error_bytes", standard_error(figures));
  }
  if (age) object.number("age_ns", *age);
  return object;
}

std::string total_json(const proto::Recording& recording, const Processes& processes, View view) {
  if (!has_view(recording, processes, view)) return "null";
  Figures total = total_of(processes, view);
  if (view == View::kGrowth)
    return figures_object(view, total, total_before_growth(processes)).close();
  if (view == View::kResident) total.variance = resident_variance(recording, total.bytes);
  return side_object(view, total, heap_sample_bytes(recording, processes) > 0,
                     age_ns(processes, view))
      .close();
}

}  // namespace

std::string standard_error(const Figures& figures) {
  return fmt::format("{:.0f}", std::sqrt(figures.variance));
}

Object sides_object(const Table& table, const Figures& figures, const Figures& base_figures) {
  Object after = side_object(table.view, figures, table.recording.sample_bytes() > 0, table.age_ns);
  if (!table.compares()) return after;
  const bool sampled = table.base != nullptr && table.base->recording.sample_bytes() > 0;
  Object difference = figures_object(table.view, figures, base_figures);
  difference
      .json("before", side_object(table.view, base_figures, sampled, table.base_age_ns).close())
      .json("after", after.close());
  return difference;
}

std::string totals_json(const proto::Recording& recording, const Processes& processes) {
  Object totals;
  for (const ViewInfo& view : kViews)
    totals.json(view.name, total_json(recording, processes, view.view));
  return totals.close();
}

Object frame_object(const Table& table, uint32_t index) {
  const DisplayFrame& shown = table.stacks.frame(index);
  const proto::Frame& frame = table.recording.frames(shown.frame);
  const proto::Module& module = table.recording.modules(frame.module());
  Object object;
  object.text("name", shown.name).text("module", module.path());
  if (!shown.file.empty()) object.text("file", shown.file).number("line", shown.line);
  if (shown.inlined) object.flag("inlined", true);
  if (!shown.named) {
    object.text("unnamed", key_of(frame.unnamed(), "UNNAMED_"))
        .text_or_null("build_id", module.build_id())
        .text_or_null("elf_address", frame.has_elf_address() ? hex(frame.elf_address()) : "")
        .text("file_offset", hex(frame.file_offset()));
  }
  return object;
}

std::string leak_account_json(const LeakAccount& account) {
  Object classes;
  for (size_t i = 0; i < account.size(); ++i) {
    classes.json(
        kLeakClasses.at(i).key,
        Object().number("bytes", account.at(i).bytes).number("count", account.at(i).count).close());
  }
  return classes.close();
}

std::string leaks_json(const Table& table, const Processes& processes) {
  return has_view(table.recording, processes, View::kLost) ? leak_account_json(leaks_of(processes))
                                                           : "null";
}

}  // namespace alloctrace::report::json
