#include <algorithm>

#include "analysis/check/findings.h"
#include "base/units.h"
#include "report/text/sections.h"

namespace alloctrace::check {
namespace {

using report::View;

constexpr size_t kLinesOfStacks = 24;

std::string_view subject_of(View view) {
  switch (view) {
    case View::kPeak: return "Peak heap";
    case View::kLost: return "Leaked (no pointer leads to it)";
    case View::kLive: return "Leaked (not freed at exit)";
    default: return "Allocations";
  }
}

std::string limit_sentence(const LimitFinding& finding) {
  const report::Table& table = finding.table;
  const auto amount = [&](report::Sum value) {
    return table.unit == report::Unit::kBytes
               ? report::format_size(value, table.view)
               : format_count(static_cast<uint64_t>(std::min<report::Sum>(value, UINT64_MAX)));
  };
  std::string figure = amount(table.total);
  if (table.compares()) {
    figure = fmt::format("{} against the base ({})",
                         report::format_change(table.change(), table.view, table.unit),
                         report::format_sides(table, table.base_total, table.total));
  }
  std::string limit = (table.compares() ? "+" : "") + amount(finding.limit);
  if (finding.verdict == Verdict::kExceeded) {
    return fmt::format("{}: {} is {} over the limit of {}", subject_of(table.view), figure,
                       amount(report::magnitude(table.change()) - finding.limit), limit);
  }
  return fmt::format("{}: {}{}; the limit is {}", subject_of(table.view), figure,
                     finding.verdict == Verdict::kPassed ? "" : " as recorded", limit);
}

std::string_view verdict_label(Verdict verdict) {
  return verdict == Verdict::kPassed ? "ok" : verdict == Verdict::kExceeded ? "FAIL" : "UNKNOWN";
}

}  // namespace

std::string check_text(const CheckFindings& findings, const CheckOptions& options) {
  report::Page page(std::max(options.columns, report::Page::kFewestColumns));
  for (const LimitFinding& finding : findings.limits)
    page.paragraph(fmt::format("{:<9}", verdict_label(finding.verdict)), limit_sentence(finding));
  if (const auto& errors = findings.errors) {
    page.paragraph(
        fmt::format("{:<9}", verdict_label(errors->verdict)),
        fmt::format("Memory errors: {}; the limit is {}", format_count(errors->list->rows.size()),
                    format_count(errors->limit)));
  }
  if (!findings.gaps.empty()) {
    page.line();
    page.line(findings.verdict == Verdict::kExceeded
                  ? "The recording is also incomplete, so these figures may be wrong:"
                  : "The recording is incomplete, so the check cannot pass:");
    for (const report::Warning& gap : findings.gaps) page.paragraph("- ", gap.message);
  }
  for (const LimitFinding& finding : findings.limits) {
    if (finding.verdict != Verdict::kExceeded) continue;
    page.line();
    page.line(fmt::format("{}{}, by stack:", subject_of(finding.table.view),
                          finding.table.compares() ? " against the base" : ""));
    if (options.top) {
      report::write_whole_rows(finding.table, *options.top, page);
    } else {
      report::write_abridged_rows(finding.table, kLinesOfStacks, page);
    }
  }
  if (findings.errors && findings.errors->verdict == Verdict::kExceeded)
    report::write_error_rows(*findings.errors->list, options.top, page);
  return page.text();
}

}  // namespace alloctrace::check
