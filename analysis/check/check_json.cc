#include "analysis/check/findings.h"
#include "report/json/objects.h"

namespace alloctrace::check {
namespace {

constexpr size_t kResponsibleStacks = 10;

std::string_view verdict_key(Verdict verdict) {
  return verdict == Verdict::kPassed     ? "passed"
         : verdict == Verdict::kExceeded ? "exceeded"
                                         : "incomplete";
}

report::Json responsible_stacks_json(const LimitFinding& finding, size_t top) {
  using report::Json;
  const report::Table& table = finding.table;
  Json stacks = Json::array();
  if (finding.verdict != Verdict::kExceeded) return stacks;
  for (size_t rank = 0; rank < std::min(table.rows.size(), top); ++rank) {
    const report::Row& row = table.rows[rank];
    if (row.change() <= 0) break;
    const auto frame = [&](uint32_t index) { return report::frame_json(table.stacks, index); };
    stacks.push(Json::object({{"value", row.change()},
                              {"truncated", row.stack.truncated},
                              {"frames", Json::array(row.stack.frames, frame)}}));
  }
  return stacks;
}

report::Json limit_json(const LimitFinding& finding, size_t top) {
  const report::Table& table = finding.table;
  return report::Json::object({{"name", finding.key},
                               {"verdict", verdict_key(finding.verdict)},
                               {"view", report::info(table.view).name},
                               {"value", table.change()},
                               {"limit", finding.limit},
                               {"base", report::value_if(table.compares(), table.base_total)},
                               {"stacks", responsible_stacks_json(finding, top)}});
}

report::Json limit_json(const ErrorsFinding& finding, size_t top) {
  const size_t listed = finding.verdict == Verdict::kExceeded ? top : 0;
  return report::Json::object({{"name", report::kErrorsView},
                               {"verdict", verdict_key(finding.verdict)},
                               {"view", report::kErrorsView},
                               {"value", finding.list->rows.size()},
                               {"limit", finding.limit},
                               {"base", {}},
                               {"stacks", report::Json::array()},
                               {"errors", report::error_rows_json(*finding.list, listed)}});
}

}  // namespace

Result<std::string> check_json(const CheckFindings& findings, const CheckOptions& options) {
  using report::Json;
  const auto limit = [&](const LimitFinding& finding) {
    return limit_json(finding, options.top.value_or(kResponsibleStacks));
  };
  Json limits = Json::array(findings.limits, limit);
  if (findings.errors)
    limits.push(limit_json(*findings.errors, options.top.value_or(kResponsibleStacks)));
  const Json json =
      Json::object({{"verdict", verdict_key(findings.verdict)},
                    {"limits", limits},
                    {"incomplete", Json::array(findings.gaps, report::warning_json)}});
  if (json.text().size() > report::kMaxReportBytes) return report::report_too_large();
  return json.text() + "\n";
}

}  // namespace alloctrace::check
