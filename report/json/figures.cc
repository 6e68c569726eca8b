#include <cmath>

#include "report/finding/empty_view.h"
#include "report/json/objects.h"

namespace alloctrace::report {
namespace {

Json with_difference(Json object, View view, const Figures& figures, const Figures& less) {
  const bool spacetime = view == View::kSpacetime;
  object.add(
      {{spacetime ? "byte_nanoseconds" : "bytes", static_cast<Change>(figures.bytes - less.bytes)},
       {spacetime ? "block_nanoseconds" : "count",
        static_cast<Change>(figures.count - less.count)}});
  return object;
}

// The figures of one moment, with their error and their age.
Json with_side(Json object, View view, const Figures& figures, bool sampled,
               std::optional<uint64_t> age) {
  object = with_difference(std::move(object), view, figures, {});
  const bool has_error = view == View::kLive || view == View::kAllocated;
  if (view == View::kResident || (has_error && (sampled || figures.variance > 0))) {
    object.add({{"standard_error_bytes", standard_error_json(figures)}});
  }
  if (age) object.add({{"age_ns", age}});
  return object;
}

Json total_json(const proto::Recording& recording, const Processes& processes, View view) {
  if (!has_view(recording, processes, view)) return {};
  Figures total = total_of(processes, view);
  if (view == View::kGrowth) {
    return with_difference(Json::object(), view, total, total_before_growth(processes));
  }
  if (view == View::kResident) total.variance = resident_variance(recording, total.bytes);
  Json object = with_side(Json::object(), view, total, heap_sample_bytes(recording, processes) > 0,
                          age_ns(processes, view));
  if (!total.empty()) return object;
  if (const auto bound = bound_without_samples(recording, processes, view))
    object.add({{"less_than_bytes", *bound}});
  return object;
}

}  // namespace

Json standard_error_json(const Figures& figures) {
  return Json::raw(fmt::format("{:.0f}", std::sqrt(figures.variance)));
}

Json with_figures(Json object, const Table& table, const Figures& figures,
                  const Figures& base_figures) {
  const bool sampled = table.recording.sample_bytes() > 0;
  if (!table.compares())
    return with_side(std::move(object), table.view, figures, sampled, table.age_ns);
  const bool base_sampled = table.base != nullptr && table.base->recording.sample_bytes() > 0;
  return with_difference(std::move(object), table.view, figures, base_figures)
      .add({{"before",
             with_side(Json::object(), table.view, base_figures, base_sampled, table.base_age_ns)},
            {"after", with_side(Json::object(), table.view, figures, sampled, table.age_ns)}});
}

Json totals_json(const proto::Recording& recording, const Processes& processes) {
  Json totals = Json::object();
  for (const ViewInfo& view : kViews)
    totals.add({{view.name, total_json(recording, processes, view.view)}});
  return totals;
}

Json leak_classes_json(const LeakBreakdown& breakdown) {
  Json classes = Json::object();
  for (size_t i = 0; i < breakdown.size(); ++i) {
    classes.add({{kLeakClasses.at(i).key,
                  with_difference(Json::object(), View::kLost, breakdown.at(i), {})}});
  }
  return classes;
}

Json leaks_json(const Table& table, const Processes& processes) {
  if (!has_view(table.recording, processes, View::kLost)) return {};
  return leak_classes_json(leaks_of(processes));
}

}  // namespace alloctrace::report
