#include <absl/strings/ascii.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "daemon/report/accounts.h"
#include "daemon/report/caveats.h"
#include "daemon/report/formats.h"
#include "daemon/report/postmortem/postmortem.h"
#include "proto/uint128.h"

namespace alloctrace::report {
namespace {

constexpr uint32_t kSchemaVersion = 1;

// JSON libraries hold numbers in 64 bits, and these must be exact in 128. A recording's strings
// are printable, so only two characters need an escape.
std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') json += '\\';
    json += byte;
  }
  return json += '"';
}

class Object {
 public:
  Object& json(std::string_view key, std::string_view value) {
    members_.append(members_.empty() ? "\"" : ",\"").append(key).append("\":").append(value);
    return *this;
  }
  Object& text(std::string_view key, std::string_view value) {
    return json(key, json_string(value));
  }
  Object& number(std::string_view key, Sum value) { return json(key, decimal(value)); }
  Object& change(std::string_view key, Change value) { return json(key, signed_decimal(value)); }
  Object& flag(std::string_view key, bool value) { return json(key, value ? "true" : "false"); }
  Object& text_or_null(std::string_view key, std::string_view value) {
    return value.empty() ? json(key, "null") : text(key, value);
  }
  Object& number_if(bool known, std::string_view key, Sum value) {
    return known ? number(key, value) : json(key, "null");
  }
  template <class Number>
  Object& number_or_null(std::string_view key, const std::optional<Number>& value) {
    return value ? change(key, static_cast<Change>(*value)) : json(key, "null");
  }

  Object& append(const Object& other) {
    members_.append(members_.empty() ? "" : ",").append(other.members_);
    return *this;
  }

  // Without its closing brace, for a last member that is written piece by piece.
  std::string open() const { return "{" + members_; }
  std::string close() const { return open() += '}'; }

 private:
  std::string members_;
};

template <class Items, class Write>
std::string array_of(const Items& items, Write write) {
  std::string json = "[";
  for (const auto& item : items) {
    if (json.size() > kMaxReportBytes) break;  // write_json() then fails
    json.append(json.size() > 1 ? "," : "").append(write(item));
  }
  return json += ']';
}

// "target_exited" for ENDING_TARGET_EXITED. A value from a later release is "unspecified".
template <class Enum>
std::string key_of(Enum value, std::string_view prefix) {
  const auto* known = google::protobuf::GetEnumDescriptor<Enum>()->FindValueByNumber(value);
  return known ? absl::AsciiStrToLower(known->name().substr(prefix.size())) : "unspecified";
}

std::string hex(uint64_t value) { return fmt::format("{:#x}", value); }

std::string standard_error(const Figures& figures) {
  return fmt::format("{:.0f}", std::sqrt(figures.variance));
}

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

// In a comparison, the difference and both sides.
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

std::string totals_json(const proto::Recording& recording, const Processes& processes) {
  Object totals;
  for (const ViewInfo& view : kViews)
    totals.json(view.name, total_json(recording, processes, view.view));
  return totals.close();
}

std::string window_json(const proto::Recording& recording) {
  return Object()
      .text("origin", key_of(recording.origin(), "ORIGIN_"))
      .number("start_unix_ns", recording.start_unix_ns())
      .number("duration_ns", recording.duration_ns())
      .text("ending", key_of(recording.ending(), "ENDING_"))
      .close();
}

std::string source_json(const proto::Recording& recording, const Processes& processes) {
  const uint64_t sample_bytes = heap_sample_bytes(recording, processes);
  const std::string_view heap = sample_bytes == 0 ? "exact" : "sampled";
  return Object()
      .text("heap", has_view(recording, processes, View::kLive) ? heap : "none")
      .number("sample_bytes", sample_bytes)
      .number("resident_sample_pages", recording.resident_sample_pages())
      .text("mappings", key_of(recording.mapping_source(), "MAPPING_SOURCE_"))
      .text("producer", recording.producer())
      .text("host_name", recording.host_name())
      .text("kernel_release", recording.kernel_release())
      .close();
}

std::string losses_json(const Table& table) {
  const proto::Losses& losses = table.recording.losses();
  return Object()
      .number("events", lost_events(table.recording, table.processes))
      .number("processes", losses.processes())
      .number("blocks", losses.blocks())
      .number("side_band_records", losses.side_band_records())
      .close();
}

std::string warning_json(const Warning& warning) {
  return Object().text("kind", warning.kind).text("message", warning.message).close();
}

std::string unnamed_module_json(const UnnamedModule& unnamed) {
  return Object()
      .text("module", unnamed.module->path())
      .text_or_null("build_id", unnamed.module->build_id())
      .text_or_null("package", unnamed.module->package())
      .number("frames", unnamed.frames)
      .text("reason", key_of(unnamed.reason, "UNNAMED_"))
      .text("explanation", explain(unnamed))
      .text_or_null("advice", advise(unnamed))
      .close();
}

std::string coverage_json(const Table& table) {
  const Coverage coverage = coverage_of(table);
  const auto share = [&](const Figures& part) -> std::string {
    const Sum whole = table.figures.in(table.unit);
    if (whole == 0) return "null";
    return fmt::format("{}", static_cast<double>(part.in(table.unit)) / static_cast<double>(whole));
  };
  return Object()
      .json("complete_share", share(coverage.complete))
      .json("named_share", share(coverage.named))
      .number("frames", coverage.frames)
      .number("named_frames", coverage.named_frames)
      .number("unmatched_frees", coverage.unmatched_frees)
      .number("earlier_anonymous_bytes", coverage.earlier_anonymous_bytes)
      .json("unnamed_modules", array_of(coverage.unnamed_modules, unnamed_module_json))
      .close();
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
      .number_if(probed, "sample_bytes", window.sample_bytes())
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

std::string_view unit_name(const Table& table) {
  const bool bytes = table.unit == Unit::kBytes;
  if (table.view == View::kSpacetime) return bytes ? "byte_seconds" : "block_seconds";
  return bytes ? "bytes" : "count";
}

std::string base_json(const Table& table) {
  if (table.base == nullptr) return "null";
  const proto::Recording& recording = table.base->recording;
  const Processes& processes = table.base->processes;
  return Object()
      .json("window", window_json(recording))
      .json("source", source_json(recording, processes))
      .json("pids", array_of(processes, [](auto* process) { return decimal(process->pid()); }))
      .json("totals", totals_json(recording, processes))
      .close();
}

Object report_object(const Table& table) {
  Object report;
  report.number("schema_version", kSchemaVersion)
      .text("view", info(table.view).name)
      .text("unit", unit_name(table))
      .json("total", signed_decimal(table.change(), table.scale.exponent))
      .number_or_null("age_ns", table.age_ns)
      .text("group_by", kGroupingNames.at(static_cast<size_t>(table.stacks.grouping())))
      .number("stack_count", table.rows.size())
      .json("warnings", array_of(find_warnings(table), warning_json))
      .json("postmortem", postmortem_json(table.recording, table.stacks))
      .json("window", window_json(table.recording))
      .json("source", source_json(table.recording, table.processes))
      .json("losses", losses_json(table))
      .json("coverage", coverage_json(table))
      .json("totals", totals_json(table.recording, table.processes))
      .json("left_out", table.stacks.has_filters()
                            ? sides_object(table, table.left_out, table.base_left_out).close()
                            : "null")
      .json("leaks", leaks_json(table, table.processes))
      .json("base", base_json(table))
      .json("processes", array_of(table.processes, [&](const proto::Process* process) {
              return process_json(table, *process);
            }));
  return report;
}

Object row_object(const Table& table, const Row& row, const Variety& variety) {
  std::vector<uint32_t> pids;
  pids.reserve(row.parts.size());
  for (const Part& part : row.parts) pids.push_back(part.process->pid());
  if (table.base == nullptr) {
    for (const Part& part : row.base_parts) pids.push_back(part.process->pid());
  }
  std::ranges::sort(pids);
  pids.erase(std::unique(pids.begin(), pids.end()), pids.end());

  const proto::Stack& recorded = table.recording.stacks(row.largest_part().stack);
  Object object;
  object.json("value", signed_decimal(row.change(), table.scale.exponent))
      .append(sides_object(table, row.figures, row.base_figures))
      .json("pids", array_of(pids, [](uint32_t pid) { return decimal(pid); }))
      .json("via", array_of(variety.entry_points, json_string))
      .flag("truncated", row.stack.truncated)
      .text("end", key_of(recorded.end(), "END_"));
  if (const auto leaks = leaks_of(table, row)) object.json("leaks", leak_account_json(*leaks));
  return object;
}

}  // namespace

Result<std::string> write_json(const Table& table, const Options& options) {
  std::string out = report_object(table).open() + ",\"stacks\":[";
  if (out.size() > kMaxReportBytes) return report_too_large();
  std::vector<std::string> frames(table.stacks.frame_count());
  const size_t count = std::min(table.rows.size(), options.top.value_or(SIZE_MAX));
  for (size_t rank = 0; rank < count; ++rank) {
    const Row& row = table.rows[rank];
    const Variety variety = variety_of(table, row);
    out.append(rank == 0 ? "\n" : ",\n").append(row_object(table, row, variety).open());
    out += ",\"frames\":[";
    for (size_t i = 0; i < row.stack.frames.size(); ++i) {
      std::string& frame = frames[row.stack.frames[i]];
      if (frame.empty()) frame = frame_object(table, row.stack.frames[i]).open();
      out.append(i == 0 ? "" : ",").append(frame);
      out += variety.other_places[i] ? ",\"other_places\":true}" : "}";
      if (out.size() > kMaxReportBytes) return report_too_large();
    }
    out += "]}";
  }
  out += "\n]}\n";
  return out;
}

}  // namespace alloctrace::report
