#include <algorithm>

#include "proto/capture_cost.h"
#include "proto/uint128.h"
#include "report/json/objects.h"
#include "report/phrases.h"
#include "report/table/outside_heap.h"

namespace alloctrace::report {
namespace {

Json allocator_json(const proto::Allocator& allocator) {
  return Json::object({{"name", allocator.name()},
                       {"path", allocator.path()},
                       {"covered", allocator.covered()},
                       {"problem", text_or_null(allocator.problem())},
                       {"late_ns", allocator.late_ns()},
                       {"function", text_or_null(allocator.function())}});
}

Json span_json(const proto::TimelineSpan& span) {
  return Json::object({{"end_ns", span.end_ns()},
                       {"live_bytes", span.live_bytes()},
                       {"max_live_bytes", span.max_live_bytes()},
                       {"max_live_ns", span.max_live_ns()},
                       {"mapped_bytes", span.mapped_bytes()},
                       {"resident_bytes", span.resident_bytes()},
                       {"byte_nanoseconds", load(span.byte_nanoseconds())}});
}

Json refusal_json(const Table& table, const proto::Refusal& refusal) {
  const DisplayStack stack = table.stacks.ungrouped_stack(refusal.stack());
  return Json::object(
      {{"time_ns", refusal.time_ns()},
       {"call", enum_json(refusal.call(), "CALL_")},
       {"bytes", refusal.bytes()},
       {"errno", value_if(refusal.error_number() != 0, refusal.error_number())},
       {"error", text_or_null(errno_name(refusal.error_number()))},
       {"caller", stack.frames.empty() ? Json() : frame_json(table.stacks, stack.frames[0])}});
}

Json memory_json(const Table& table, const proto::Process& process) {
  if (!has_view(table.recording, {&process}, View::kResident)) return {};
  const MemoryBreakdown breakdown = breakdown_of(table.recording, process);
  const MemoryBreakdown::Rss rss = breakdown.rss.value_or(MemoryBreakdown::Rss{});
  return Json::object(
      {{"rss_bytes", value_if(breakdown.rss.has_value(), rss.total)},
       {"explained_bytes", breakdown.explained.bytes},
       {"explained_standard_error_bytes", standard_error_json(breakdown.explained)},
       {"file_bytes", value_if(breakdown.rss.has_value(), rss.file)},
       {"unexplained_bytes", value_if(breakdown.rss.has_value(), rss.unexplained)},
       {"swap_bytes", value_if(process.has_end_swap_bytes(), process.end_swap_bytes())},
       {"live_bytes", value_if(breakdown.gap.has_value(), breakdown.live.value_or(0))},
       {"gap_bytes", breakdown.gap},
       {"reserved_bytes", breakdown.reserved},
       {"confirmed", !process.resident_unconfirmed()}});
}

Json rss_parts_json(const proto::Process& process) {
  const std::optional<RssParts> split = rss_parts_of(process);
  if (!split) return {};
  Json parts = Json::object();
  Json estimates = Json::array();
  for (size_t i = 0; i < kRssParts.size(); ++i) {
    parts.add({{kRssParts.at(i).key, split->parts.at(i)}});
    if (split->parts.at(i) && kRssParts.at(i).is_estimate) estimates.push(kRssParts.at(i).key);
  }
  return Json::object({{"rss_bytes", split->rss},
                       {"bytes", std::move(parts)},
                       {"estimates", std::move(estimates)}});
}

Json outside_heap_json(const Table& table, const proto::Process& process) {
  const auto stack_json = [&](uint32_t index) {
    return Json::array(table.stacks.ungrouped_stack(index).frames,
                       [&](uint32_t frame) { return frame_json(table.stacks, frame); });
  };
  return Json::array(find_outside_heap({&process}), [&](const OutsidePart& part) {
    return Json::object({{"kind", key_of(part.kind)},
                         {"description", part.what},
                         {"module", text_or_null(part.recorded->module())},
                         {"bytes", part.recorded->bytes()},
                         {"peak_bytes", part.recorded->peak_bytes()},
                         {"stacks", Json::array(part.stacks, stack_json)}});
  });
}

Json heap_window_json(const proto::Process& process) {
  if (!process.has_heap_window()) return {};
  const proto::HeapWindow& window = process.heap_window();
  const bool probed = !lacks_heap(process);
  const auto age = heap_age_ns(process);
  return Json::object(
      {{"state", enum_json(window.state(), "STATE_")},
       {"start_ns", value_if(probed, window.start_ns())},
       {"end_ns", value_if(probed, age ? window.end_ns() : process.end_ns())},
       {"age_ns", age},
       {"began_late", heap_began_late(process)},
       {"reason", text_or_null(window.reason())},
       {"sample_bytes", value_if(probed && !process.has_sampler(), window.sample_bytes())}});
}

Json cost_json(const proto::Process& process) {
  if (!process.has_cost()) return {};
  const proto::CaptureCost& cost = process.cost();
  return Json::object(
      {{"cpu_ns", cost.cpu_ns()},
       {"added_ns", cost.added_ns()},
       {"slowdown", proto::slowdown_of(cost)},
       {"max_slowdown", value_if(cost.max_slowdown() != 0, cost.max_slowdown())},
       {"sampled_since_ns", value_if(cost.has_sampled_since_ns(), cost.sampled_since_ns())},
       {"ended_capture", cost.ended_capture()}});
}

Json sampler_json(const proto::Process& process) {
  if (!process.has_sampler()) return {};
  const proto::Sampler& sampler = process.sampler();
  return Json::object(
      {{"foreign", sampler.foreign()},
       {"sample_bytes", value_if(sampler.sample_bytes() != 0, sampler.sample_bytes())}});
}

// The stacks of a rising process that grew most.
Json grown_stacks_json(const Table& table, const proto::Process& process) {
  constexpr size_t kStacks = 5;
  if (!process.growth().rising()) return Json::array();
  auto grown = build_table(table.recording, table.stacks, {&process}, View::kGrowth, Unit::kBytes);
  if (!grown) return {};  // too large a table, as --view growth will say
  std::erase_if(grown->rows, [](const Row& row) { return row.change() <= 0; });
  grown->rows.resize(std::min(grown->rows.size(), kStacks));
  return Json::array(grown->rows, [&](const Row& row) {
    const auto frame = [&](uint32_t index) { return frame_json(table.stacks, index); };
    return Json::object({{"bytes", row.change()},
                         {"truncated", row.stack.truncated},
                         {"frames", Json::array(row.stack.frames, frame)}});
  });
}

Json growth_json(const Table& table, const proto::Process& process) {
  if (!process.has_growth()) return {};
  const proto::Growth& growth = process.growth();
  const auto point_json = [](const proto::Growth::Point& point) {
    return Json::object(
        {{"time_ns", point.time_ns()}, {"anonymous_bytes", point.anonymous_bytes()}});
  };
  return Json::object({{"rising", growth.rising()},
                       {"bytes_per_second", growth.bytes_per_second()},
                       {"since_ns", growth.since_ns()},
                       {"recent", Json::array(growth.recent(), point_json)},
                       {"stacks", grown_stacks_json(table, process)}});
}

}  // namespace

std::string_view heap_source_word(const proto::Process& process) {
  if (process.has_sampler()) return "sampler";
  switch (process.heap_source()) {
    case proto::Process::HEAP_SOURCE_IN_PROCESS: return "in_process";
    case proto::Process::HEAP_SOURCE_IN_PROCESS_THEN_PROBES: return "mixed";
    default: return "probes";
  }
}

Json process_json(const Table& table, const proto::Process& process) {
  using proto::Process;
  return Json::object(
      {{"pid", process.pid()},
       {"namespace_pid", process.namespace_pid()},
       {"parent_pid", process.parent_pid()},
       {"name", process.name()},
       {"executable", process.executable()},
       {"arguments", Json::array(process.arguments(), std::identity())},
       {"start_ns", process.start_ns()},
       {"end_ns", process.end_ns()},
       {"predates_window", process.predates_window()},
       {"fate", enum_json(process.fate(), "FATE_")},
       {"exit_code", value_if(process.fate() == Process::FATE_EXITED, process.exit_code())},
       {"signal", value_if(process.fate() == Process::FATE_KILLED, process.signal())},
       {"allocators", Json::array(process.allocators(), allocator_json)},
       {"unit", text_or_null(process.unit())},
       {"container", text_or_null(process.container())},
       {"container_id", text_or_null(process.container_id())},
       {"container_image", text_or_null(process.container_image())},
       {"pod", text_or_null(process.pod())},
       {"pod_namespace", text_or_null(process.pod_namespace())},
       {"cgroup", text_or_null(process.cgroup())},
       {"user", value_if(process.has_user(), process.user())},
       {"totals", totals_json(table.recording, {&process})},
       {"memory", memory_json(table, process)},
       {"rss_parts", rss_parts_json(process)},
       {"outside_heap", outside_heap_json(table, process)},
       {"heap_window", heap_window_json(process)},
       {"heap_from", heap_source_word(process)},
       {"probes_reason", text_or_null(process.probes_reason())},
       {"cost", cost_json(process)},
       {"sampler", sampler_json(process)},
       {"growth", growth_json(table, process)},
       {"leaks", leaks_json(table, {&process})},
       {"peak_ns", process.peak_ns()},
       {"lost_events", process.lost_events()},
       {"unmatched_frees", process.unmatched_frees()},
       {"abandoned_calls", process.abandoned_calls()},
       {"start_anonymous_bytes",
        value_if(process.has_start_anonymous_bytes(), process.start_anonymous_bytes())},
       {"end_anonymous_bytes",
        value_if(process.has_end_anonymous_bytes(), process.end_anonymous_bytes())},
       {"timeline", Json::array(process.timeline(), span_json)},
       {"refusals", Json::array(process.refusals(), [&](const auto& refusal) {
          return refusal_json(table, refusal);
        })}});
}

}  // namespace alloctrace::report
