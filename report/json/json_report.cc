#include <algorithm>
#include <set>

#include "report/finding/finding.h"
#include "report/formats.h"
#include "report/json/objects.h"
#include "report/table/block_groups.h"
#include "report/table/coverage.h"
#include "report/table/outside_heap.h"
#include "report/warnings.h"

namespace alloctrace::report {
namespace {

Json source_json(const proto::Recording& recording, const Processes& processes) {
  const uint64_t sample_bytes = heap_sample_bytes(recording, processes);
  const std::string_view heap = sample_bytes == 0 ? "exact" : "sampled";
  const bool has_heap = has_view(recording, processes, View::kLive);
  std::set<std::string_view> sources;
  for (const proto::Process* process : processes) sources.insert(heap_source_word(*process));
  const std::string_view from = sources.empty()       ? "probes"
                                : sources.size() == 1 ? *sources.begin()
                                                      : "mixed";
  return Json::object({{"heap", has_heap ? heap : "none"},
                       {"heap_from", has_heap ? from : "none"},
                       {"sample_bytes", sample_bytes},
                       {"resident_sample_pages", recording.resident_sample_pages()},
                       {"mappings", enum_json(recording.mapping_source(), "MAPPING_SOURCE_")},
                       {"producer", recording.producer()},
                       {"host_name", recording.host_name()},
                       {"kernel_release", recording.kernel_release()}});
}

Json losses_json(const Table& table) {
  const proto::Losses& losses = table.recording.losses();
  return Json::object({{"events", lost_events(table.recording, table.processes)},
                       {"processes", losses.processes()},
                       {"blocks", losses.blocks()},
                       {"side_band_records", losses.side_band_records()}});
}

Json unnamed_module_json(const UnnamedModule& unnamed) {
  return Json::object({{"module", unnamed.module->path()},
                       {"build_id", text_or_null(unnamed.module->build_id())},
                       {"package", text_or_null(unnamed.module->package())},
                       {"frames", unnamed.frames},
                       {"reason", enum_json(unnamed.reason, "UNNAMED_")},
                       {"explanation", explain(unnamed)},
                       {"advice", text_or_null(advise(unnamed))}});
}

Json coverage_json(const Table& table) {
  const Coverage coverage = coverage_of(table);
  const auto share = [&](const Figures& part) -> Json {
    const Sum whole = table.figures.in(table.unit);
    if (whole == 0) return {};
    return static_cast<double>(part.in(table.unit)) / static_cast<double>(whole);
  };
  return Json::object(
      {{"complete_share", share(coverage.complete)},
       {"named_share", share(coverage.named)},
       {"heap_share", heap_coverage(table.processes)},
       {"frames", coverage.frames},
       {"named_frames", coverage.named_frames},
       {"unmatched_frees", coverage.unmatched_frees},
       {"earlier_anonymous_bytes", coverage.earlier_anonymous_bytes},
       {"unnamed_modules", Json::array(coverage.unnamed_modules, unnamed_module_json)}});
}

std::string_view unit_key(const Table& table) {
  const bool bytes = table.unit == Unit::kBytes;
  if (table.view == View::kSpacetime) return bytes ? "byte_seconds" : "block_seconds";
  return bytes ? "bytes" : "count";
}

Json base_json(const Table& table) {
  if (table.base == nullptr) return {};
  const proto::Recording& recording = table.base->recording;
  const Processes& processes = table.base->processes;
  return Json::object({{"window", window_json(recording)},
                       {"source", source_json(recording, processes)},
                       {"pids", Json::array(processes, &proto::Process::pid)},
                       {"totals", totals_json(recording, processes)}});
}

Json peak_json(const Table& table) {
  if (!has_view(table.recording, table.processes, View::kPeak)) return {};
  const HeapPeak peak = find_heap_peak(table.processes);
  return Json::object({{"time_ns", peak.time_ns},
                       {"bytes", peak.figures.bytes},
                       {"at_most_bytes", peak.at_most_bytes},
                       {"unknown_stack_bytes", peak.unknown_stack_bytes},
                       {"processes", Json::array(peak.shares, [](const HeapPeak::Share& share) {
                          return Json::object({{"pid", share.process->pid()},
                                               {"name", share.process->name()},
                                               {"bytes", share.figures.bytes},
                                               {"is_own_peak", share.is_own_peak}});
                        })}});
}

Json report_json(const Table& table) {
  return Json::object(
      {{"schema_version", kSchemaVersion},
       {"view", info(table.view).name},
       {"unit", unit_key(table)},
       {"total", Json::raw(signed_decimal(table.change(), table.scale.exponent))},
       {"age_ns", table.age_ns},
       {"group_by", kGroupingNames.at(static_cast<size_t>(table.stacks.grouping()))},
       {"stack_count", table.rows.size()},
       {"finding", Json::array(finding_of(table), std::identity())},
       {"warnings", Json::array(find_warnings(table), warning_json)},
       {"postmortem", postmortem_json(table.recording, table.stacks)},
       {"window", window_json(table.recording)},
       {"source", source_json(table.recording, table.processes)},
       {"losses", losses_json(table)},
       {"coverage", coverage_json(table)},
       {"totals", totals_json(table.recording, table.processes)},
       {"peak", peak_json(table)},
       {"left_out",
        value_if(table.stacks.has_filters(),
                 with_figures(Json::object(), table, table.left_out, table.base_left_out))},
       {"leaks", leaks_json(table, table.processes)},
       {"error_count", has_error_check(table.processes)
                           ? Json(ErrorList(table.recording, table.processes, {}).rows.size())
                           : Json()},
       {"base", base_json(table)},
       {"processes", Json::array(table.processes, [&](const proto::Process* process) {
          return process_json(table, *process);
        })}});
}

Json block_group_json(const proto::BlockGroup& group, Grouping grouping) {
  if (grouping == Grouping::kThread) {
    return Json::object({{"thread_id", value_if(group.thread_id() != 0, group.thread_id())},
                         {"thread_name", text_or_null(group.thread_name())}});
  }
  const bool by_size = grouping == Grouping::kSize;
  return Json::object(
      {{by_size ? "min_bytes" : "min_age_ns", group.least()},
       {by_size ? "max_bytes" : "max_age_ns", value_if(group.has_most(), group.most())}});
}

Json row_json(const Table& table, const Row& row, const MergedDifferences& differences) {
  std::vector<uint32_t> pids;
  pids.reserve(row.parts.size());
  for (const Part& part : row.parts) pids.push_back(part.process->pid());
  if (table.base == nullptr) {
    for (const Part& part : row.base_parts) pids.push_back(part.process->pid());
  }
  std::ranges::sort(pids);
  pids.erase(std::unique(pids.begin(), pids.end()), pids.end());

  const uint32_t stack = row.largest_part().stack;
  const Json end = stack == unknown_stack(table.recording)
                       ? "not_recorded"
                       : enum_json(stack_at(table.recording, stack).end(), "END_");
  const Json value = Json::raw(signed_decimal(row.change(), table.scale.exponent));
  Json object =
      with_figures(Json::object({{"value", value}}), table, row.figures, row.base_figures);
  object.add({{"pids", Json::array(pids, std::identity())},
              {"via", Json::array(differences.entry_points, std::identity())},
              {"truncated", row.stack.truncated},
              {"end", end}});
  if (const proto::BlockGroup* group = group_of(table, row))
    object.add({{"group", block_group_json(*group, table.stacks.grouping())}});
  if (const auto leaks = leaks_of(table, row)) object.add({{"leaks", leak_classes_json(*leaks)}});
  return object;
}

}  // namespace

Json window_json(const proto::Recording& recording) {
  return Json::object({{"origin", enum_json(recording.origin(), "ORIGIN_")},
                       {"start_unix_ns", recording.start_unix_ns()},
                       {"duration_ns", recording.duration_ns()},
                       {"ending", enum_json(recording.ending(), "ENDING_")}});
}

Json warning_json(const Warning& warning) {
  return Json::object({{"kind", warning.kind}, {"message", warning.message}});
}

Json frame_json(const DisplayStacks& stacks, uint32_t index) {
  const DisplayFrame& shown = stacks.frame(index);
  const proto::Frame& frame = stacks.recorded(shown);
  const proto::Module& module = stacks.module(shown);
  Json object = Json::object({{"name", shown.name}, {"module", module.path()}});
  if (!shown.file.empty()) object.add({{"file", shown.file}, {"line", shown.line}});
  if (shown.inlined) object.add({{"inlined", true}});
  if (shown.named) return object;
  return object.add(
      {{"unnamed", enum_json(frame.unnamed(), "UNNAMED_")},
       {"build_id", text_or_null(module.build_id())},
       {"elf_address", value_if(frame.has_elf_address(), hex_json(frame.elf_address()))},
       {"file_offset", hex_json(frame.file_offset())}});
}

Result<std::string> write_json(const Table& table, const Options& options) {
  const size_t count = std::min(table.rows.size(), options.top.value_or(SIZE_MAX));
  if (!names_fit(table, count)) return report_too_large();
  std::string out = std::string(report_json(table).unclosed()) + ",\"stacks\":[";
  if (out.size() > kMaxReportBytes) return report_too_large();
  std::vector<std::string> frames(table.stacks.frame_count());
  for (size_t rank = 0; rank < count; ++rank) {
    const Row& row = table.rows[rank];
    const MergedDifferences differences = differences_of(table, row);
    out.append(rank == 0 ? "\n" : ",\n").append(row_json(table, row, differences).unclosed());
    out += ",\"frames\":[";
    for (size_t i = 0; i < row.stack.frames.size(); ++i) {
      std::string& frame = frames[row.stack.frames[i]];
      if (frame.empty()) frame = frame_json(table.stacks, row.stack.frames[i]).unclosed();
      out.append(i == 0 ? "" : ",").append(frame);
      out += differences.other_places[i] ? ",\"other_places\":true}" : "}";
      if (out.size() > kMaxReportBytes) return report_too_large();
    }
    out += "]}";
  }
  out += "\n]}\n";
  return out;
}

}  // namespace alloctrace::report
