#include <absl/strings/ascii.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "daemon/report/caveats.h"
#include "daemon/report/formats.h"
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
  Object& flag(std::string_view key, bool value) { return json(key, value ? "true" : "false"); }
  Object& text_or_null(std::string_view key, std::string_view value) {
    return value.empty() ? json(key, "null") : text(key, value);
  }
  Object& number_if(bool known, std::string_view key, Sum value) {
    return known ? number(key, value) : json(key, "null");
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

Object& add_figures(Object& object, const Table& table, View view, const Figures& figures) {
  if (view == View::kSpacetime) {
    return object.number("byte_nanoseconds", figures.bytes)
        .number("block_nanoseconds", figures.count);
  }
  object.number("bytes", figures.bytes).number("count", figures.count);
  if (table.recording.sample_bytes() > 0 && (view == View::kLive || view == View::kAllocated)) {
    object.json("standard_error_bytes", fmt::format("{:.0f}", std::sqrt(figures.variance)));
  }
  return object;
}

std::string totals_json(const Table& table, const Processes& processes) {
  Object totals;
  for (const ViewInfo& view : kViews) {
    Object total;
    totals.json(view.name,
                add_figures(total, table, view.view, total_of(processes, view.view)).close());
  }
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

std::string source_json(const proto::Recording& recording) {
  return Object()
      .text("heap", recording.sample_bytes() == 0 ? "exact" : "sampled")
      .number("sample_bytes", recording.sample_bytes())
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
      .close();
}

std::string span_json(const proto::TimelineSpan& span) {
  return Object()
      .number("end_ns", span.end_ns())
      .number("live_bytes", span.live_bytes())
      .number("max_live_bytes", span.max_live_bytes())
      .number("max_live_ns", span.max_live_ns())
      .number("mapped_bytes", span.mapped_bytes())
      .number("byte_nanoseconds", load(span.byte_nanoseconds()))
      .close();
}

std::string refusal_json(const Table& table, const proto::Refusal& refusal) {
  const DisplayStack stack = table.stacks.stack(refusal.stack());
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
      .json("totals", totals_json(table, {&process}))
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

Object report_object(const Table& table) {
  Object report;
  report.number("schema_version", kSchemaVersion)
      .text("view", info(table.view).name)
      .text("unit", unit_name(table))
      .json("total", decimal(table.total, table.scale.exponent))
      .number("stack_count", table.rows.size())
      .json("warnings", array_of(find_warnings(table.recording, table.processes), warning_json))
      .json("window", window_json(table.recording))
      .json("source", source_json(table.recording))
      .json("losses", losses_json(table))
      .json("coverage", coverage_json(table))
      .json("totals", totals_json(table, table.processes))
      .json("processes", array_of(table.processes, [&](const proto::Process* process) {
              return process_json(table, *process);
            }));
  return report;
}

Object row_object(const Table& table, const Row& row, const Variety& variety) {
  std::vector<uint32_t> pids;
  pids.reserve(row.parts.size());
  for (const Part& part : row.parts) pids.push_back(part.process->pid());
  std::ranges::sort(pids);
  pids.erase(std::unique(pids.begin(), pids.end()), pids.end());

  const proto::Stack& recorded = table.recording.stacks(row.parts.front().usage->stack());
  Object object;
  object.json("value", decimal(row.value, table.scale.exponent));
  add_figures(object, table, table.view, row.figures)
      .json("pids", array_of(pids, [](uint32_t pid) { return decimal(pid); }))
      .json("via", array_of(variety.entry_points, json_string))
      .flag("truncated", row.stack.truncated)
      .text("end", key_of(recorded.end(), "END_"));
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
