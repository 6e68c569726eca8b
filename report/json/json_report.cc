#include <algorithm>

#include "report/formats.h"
#include "report/json/parts.h"
#include "report/json/process.h"
#include "report/postmortem/postmortem.h"
#include "report/table/coverage.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace json {
namespace {

constexpr uint32_t kSchemaVersion = 1;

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
  const bool has_heap = has_view(recording, processes, View::kLive);
  const auto samplers = std::ranges::count_if(processes, &proto::Process::has_sampler);
  const std::string_view from = samplers == 0                       ? "probes"
                                : samplers == std::ssize(processes) ? "sampler"
                                                                    : "mixed";
  return Object()
      .text("heap", has_heap ? heap : "none")
      .text("heap_from", has_heap ? from : "none")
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
}  // namespace json

Result<std::string> write_json(const Table& table, const Options& options) {
  const size_t count = std::min(table.rows.size(), options.top.value_or(SIZE_MAX));
  if (!names_fit(table, count)) return report_too_large();
  std::string out = json::report_object(table).open() + ",\"stacks\":[";
  if (out.size() > kMaxReportBytes) return report_too_large();
  std::vector<std::string> frames(table.stacks.frame_count());
  for (size_t rank = 0; rank < count; ++rank) {
    const Row& row = table.rows[rank];
    const Variety variety = variety_of(table, row);
    out.append(rank == 0 ? "\n" : ",\n").append(json::row_object(table, row, variety).open());
    out += ",\"frames\":[";
    for (size_t i = 0; i < row.stack.frames.size(); ++i) {
      std::string& frame = frames[row.stack.frames[i]];
      if (frame.empty()) frame = json::frame_object(table, row.stack.frames[i]).open();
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
