#include "report/json/process.h"

#include <algorithm>
#include <cstring>

#include "proto/uint128.h"
#include "report/json/parts.h"

namespace alloctrace::report::json {
namespace {

std::string allocator_json(const proto::Allocator& allocator) {
  return Object()
      .text("name", allocator.name())
      .text("path", allocator.path())
      .flag("covered", allocator.covered())
      .text_or_null("problem", allocator.problem())
      .number("late_ns", allocator.late_ns())
      .text_or_null("function", allocator.function())
      .close();
}

std::string span_json(const proto::TimelineSpan& span) {
  return Object()
      .number("end_ns", span.end_ns())
      .number("live_bytes", span.live_bytes())
      .number("max_live_bytes", span.max_live_bytes())
      .number("max_live_ns", span.max_live_ns())
      .number("mapped_bytes", span.mapped_bytes())
      .number("resident_bytes", span.resident_bytes())
      .number("byte_nanoseconds", load(span.byte_nanoseconds()))
      .close();
}

std::string refusal_json(const Table& table, const proto::Refusal& refusal) {
  const DisplayStack stack = table.stacks.ungrouped_stack(refusal.stack());
  const char* error = refusal.error_number() == 0
                          ? nullptr
                          : strerrorname_np(static_cast<int>(refusal.error_number()));
  return Object()
      .number("time_ns", refusal.time_ns())
      .text("call", key_of(refusal.call(), "CALL_"))
      .number("bytes", refusal.bytes())
      .number_if(refusal.error_number() != 0, "errno", refusal.error_number())
      .text_or_null("error", error ? error : "")
      .json("caller", stack.frames.empty() ? "null" : frame_object(table, stack.frames[0]).close())
      .close();
}

std::string memory_json(const Table& table, const proto::Process& process) {
  if (!has_view(table.recording, {&process}, View::kResident)) return "null";
  const MemoryAccount account = account_of(table.recording, process);
  const MemoryAccount::Rss rss = account.rss.value_or(MemoryAccount::Rss{});
  return Object()
      .number_if(account.rss.has_value(), "rss_bytes", rss.total)
      .number("explained_bytes", account.explained.bytes)
      .json("explained_standard_error_bytes", standard_error(account.explained))
      .number_if(account.rss.has_value(), "file_bytes", rss.file)
      .number_if(account.rss.has_value(), "unexplained_bytes", rss.unexplained)
      .number_if(process.has_end_swap_bytes(), "swap_bytes", process.end_swap_bytes())
      .number_if(account.gap.has_value(), "live_bytes", account.live.value_or(0))
      .number_or_null("gap_bytes", account.gap)
      .number("reserved_bytes", account.reserved)
      .flag("confirmed", !process.resident_unconfirmed())
      .close();
}

std::string heap_window_json(const proto::Process& process) {
  if (!process.has_heap_window()) return "null";
  const proto::HeapWindow& window = process.heap_window();
  const bool probed = !lacks_heap(process);
  const auto age = heap_age_ns(process);
  return Object()
      .text("state", key_of(window.state(), "STATE_"))
      .number_if(probed, "start_ns", window.start_ns())
      .number_if(probed, "end_ns", age ? window.end_ns() : process.end_ns())
      .number_or_null("age_ns", age)
      .flag("began_late", heap_began_late(process))
      .text_or_null("reason", window.reason())
      .number_if(probed && !process.has_sampler(), "sample_bytes", window.sample_bytes())
      .close();
}

std::string sampler_json(const proto::Process& process) {
  if (!process.has_sampler()) return "null";
  const proto::Sampler& sampler = process.sampler();
  return Object()
      .flag("foreign", sampler.foreign())
      .number_if(sampler.sample_bytes() != 0, "sample_bytes", sampler.sample_bytes())
      .close();
}

// Of a rising process, those that grew most.
std::string grown_stacks_json(const Table& table, const proto::Process& process) {
  constexpr size_t kStacks = 5;
  if (!process.growth().rising()) return "[]";
  auto grown = build_table(table.recording, table.stacks, {&process}, View::kGrowth, Unit::kBytes);
  if (!grown) return "null";  // too large a table, as --view growth will say
  std::erase_if(grown->rows, [](const Row& row) { return row.change() <= 0; });
  grown->rows.resize(std::min(grown->rows.size(), kStacks));
  return array_of(grown->rows, [&](const Row& row) {
    const auto frame_json = [&](uint32_t index) { return frame_object(table, index).close(); };
    return Object()
        .change("bytes", row.change())
        .flag("truncated", row.stack.truncated)
        .json("frames", array_of(row.stack.frames, frame_json))
        .close();
  });
}

std::string growth_json(const Table& table, const proto::Process& process) {
  if (!process.has_growth()) return "null";
  const proto::Growth& growth = process.growth();
  const auto point_json = [](const proto::Growth::Point& point) {
    return Object()
        .number("time_ns", point.time_ns())
        .number("anonymous_bytes", point.anonymous_bytes())
        .close();
  };
  return Object()
      .flag("rising", growth.rising())
      .change("bytes_per_second", growth.bytes_per_second())
      .number("since_ns", growth.since_ns())
      .json("recent", array_of(growth.recent(), point_json))
      .json("stacks", grown_stacks_json(table, process))
      .close();
}

}  // namespace

std::string process_json(const Table& table, const proto::Process& process) {
  using proto::Process;
  return Object()
      .number("pid", process.pid())
      .number("namespace_pid", process.namespace_pid())
      .number("parent_pid", process.parent_pid())
      .text("name", process.name())
      .text("executable", process.executable())
      .json("arguments", array_of(process.arguments(), json_string))
      .number("start_ns", process.start_ns())
      .number("end_ns", process.end_ns())
      .flag("predates_window", process.predates_window())
      .text("fate", key_of(process.fate(), "FATE_"))
      .number_if(process.fate() == Process::FATE_EXITED, "exit_code", process.exit_code())
      .number_if(process.fate() == Process::FATE_KILLED, "signal", process.signal())
      .json("allocators", array_of(process.allocators(), allocator_json))
      .text_or_null("unit", process.unit())
      .text_or_null("container", process.container())
      .text_or_null("cgroup", process.cgroup())
      .number_if(process.has_user(), "user", process.user())
      .json("totals", totals_json(table.recording, {&process}))
      .json("memory", memory_json(table, process))
      .json("heap_window", heap_window_json(process))
      .json("sampler", sampler_json(process))
      .json("growth", growth_json(table, process))
      .json("leaks", leaks_json(table, {&process}))
      .number("peak_ns", process.peak_ns())
      .number("lost_events", process.lost_events())
      .number("unmatched_frees", process.unmatched_frees())
      .number("abandoned_calls", process.abandoned_calls())
      .number_if(process.has_start_anonymous_bytes(), "start_anonymous_bytes",
                 process.start_anonymous_bytes())
      .number_if(process.has_end_anonymous_bytes(), "end_anonymous_bytes",
                 process.end_anonymous_bytes())
      .json("timeline", array_of(process.timeline(), span_json))
      .json("refusals", array_of(process.refusals(),
                                 [&](const auto& refusal) { return refusal_json(table, refusal); }))
      .close();
}

}  // namespace alloctrace::report::json
