#include <span>

#include "report/errors/error_sentences.h"
#include "report/json/objects.h"

namespace alloctrace::report {
namespace {

using proto::MemoryError;

Json error_stack_json(const ErrorList& list, const std::optional<ErrorStack>& shown) {
  if (!shown) return {};
  const auto frame = [&](uint32_t index) { return frame_json(list.stacks, index); };
  return Json::object({{"call", text_or_null(shown->call)},
                       {"truncated", shown->stack.truncated},
                       {"frames", Json::array(shown->stack.frames, frame)}});
}

Json family_json(MemoryError::Family family) {
  return value_if(family != MemoryError::FAMILY_UNKNOWN, enum_json(family, "FAMILY_"));
}

Json error_json(const ErrorList& list, const ErrorRow& row) {
  const MemoryError& error = *row.first;
  const Sum bytes = error.kind() == MemoryError::KIND_LEAK ? row.bytes : error.bytes();
  std::set<uint32_t> pids;
  for (const proto::Process* process : row.processes) pids.insert(process->pid());
  return Json::object({{"kind", enum_json(error.kind(), "KIND_")},
                       {"count", row.count},
                       {"pids", Json::array(pids, std::identity())},
                       {"description", error_description(row)},
                       {"found", enum_json(error.found(), "FOUND_")},
                       {"block_bytes", value_if(error.has_block_bytes(), error.block_bytes())},
                       {"offset", value_if(error.has_block_bytes(), error.offset())},
                       {"bytes", value_if(bytes != 0, bytes)},
                       {"allocated_by", family_json(error.allocated_by())},
                       {"freed_by", family_json(error.freed_by())},
                       {"seen", error_stack_json(list, row.stacks[proto::kSeenStack])},
                       {"freed", error_stack_json(list, row.stacks[proto::kFreeStack])},
                       {"allocated", error_stack_json(list, row.stacks[proto::kAllocationStack])},
                       {"origin", error_stack_json(list, row.stacks[proto::kOriginStack])}});
}

}  // namespace

Json error_rows_json(const ErrorList& list, size_t most) {
  return Json::array(std::span(list.rows).first(std::min(most, list.rows.size())),
                     [&](const ErrorRow& row) { return error_json(list, row); });
}

Result<std::string> write_json(const ErrorList& list, const Options& options) {
  const auto process_of = [](const proto::Process* process) {
    return Json::object({{"pid", process->pid()},
                         {"name", process->name()},
                         {"fate", enum_json(process->fate(), "FATE_")}});
  };
  const Json json =
      Json::object({{"schema_version", kSchemaVersion},
                    {"view", kErrorsView},
                    {"tool", is_from_memcheck(list.recording) ? "memcheck" : "hooks"},
                    {"total", list.rows.size()},
                    {"suppressed", list.suppressed},
                    {"left_out", list.left_out},
                    {"finding", Json::array(finding_of(list), std::identity())},
                    {"warnings", Json::array(list.warnings, warning_json)},
                    {"window", window_json(list.recording)},
                    {"processes", Json::array(list.processes, process_of)},
                    {"errors", error_rows_json(list, options.top.value_or(SIZE_MAX))}});
  if (json.text().size() > kMaxReportBytes) return report_too_large();
  return json.text() + "\n";
}

}  // namespace alloctrace::report
