#include "analysis/check/check.h"

#include <algorithm>

#include "analysis/check/completeness.h"
#include "analysis/check/findings.h"
#include "report/phrases.h"
#include "report/table/joined_stacks.h"

namespace alloctrace::check {
namespace {

using report::Sum;
using report::Unit;
using report::View;

bool asked_for_scan(const report::Processes& processes) {
  return std::ranges::any_of(processes, &proto::Process::has_leak_scan);
}

Sum most_of(const std::shared_ptr<const report::HeapPeak>& peak, Sum total) {
  return peak ? peak->at_most_bytes : total;
}

class LimitChecker {
 public:
  LimitChecker(const proto::Recording& recording, report::Processes processes)
      : recording_(recording), stacks_(recording, {}), processes_(std::move(processes)) {}

  Status check(const Limits& limits, const report::Base* base) {
    // Without a scan, all that was not freed counts. That is never less than what was lost.
    const auto leaks = [](bool scanned) { return scanned ? View::kLost : View::kLive; };
    const bool scanned = asked_for_scan(processes_);
    Status status;
    const auto hold = [&](std::string_view key, View view, Unit unit, const GrowthLimit& limit,
                          const report::Base* against = nullptr) {
      if (status) status = add(key, view, unit, limit, against);
    };
    if (limits.peak_bytes) hold("peak", View::kPeak, Unit::kBytes, {*limits.peak_bytes});
    if (limits.leaked_bytes) hold("leaked", leaks(scanned), Unit::kBytes, {*limits.leaked_bytes});
    if (limits.allocations)
      hold("allocations", View::kAllocated, Unit::kCount, {*limits.allocations});
    if (limits.growth && base != nullptr) {
      hold("peak_growth", View::kPeak, Unit::kBytes, *limits.growth, base);
      hold("leaked_growth", leaks(scanned && asked_for_scan(base->processes)), Unit::kBytes,
           *limits.growth, base);
    }
    return status && limits.errors ? add_errors(*limits.errors) : status;
  }

  const CheckFindings& findings() const { return findings_; }

 private:
  // A limit without a base is one on the growth from nothing.
  Status add(std::string_view key, View view, Unit unit, const GrowthLimit& limit,
             const report::Base* base) {
    auto table = report::build_table(recording_, stacks_, processes_, view, unit, base);
    if (!table) return fail(table.error());
    const auto is_past = [&](Sum figure, Sum before) {
      return figure > before + limit.allowed_over(before);
    };
    // The peak of several processes lies between two bounds, which may disagree.
    const Sum most = most_of(table->peak, table->total);
    const bool least_is_past = is_past(table->total, table->base_total);
    const bool most_is_past = is_past(most, most_of(table->base_peak, table->base_total));
    std::vector<report::Warning> gaps = find_gaps(*table);
    if (least_is_past != most_is_past) gaps.push_back(uncertain_peak(*table));
    const Verdict verdict = least_is_past && most_is_past ? Verdict::kExceeded
                            : gaps.empty()                ? Verdict::kPassed
                                                          : Verdict::kIncomplete;
    note(verdict, std::move(gaps));
    const Sum allowed = limit.allowed_over(table->base_total);
    findings_.limits.push_back({key, std::move(*table), allowed, verdict});
    return {};
  }

  Status add_errors(uint64_t limit) {
    if (!report::has_error_check(processes_)) {
      return fail(ErrorKind::kInvalid,
                  "--max-errors needs a recording from `alloctrace run --errors`");
    }
    const auto list =
        std::make_shared<const report::ErrorList>(recording_, processes_, report::Options());
    std::vector<report::Warning> gaps = find_gaps(*list);
    const Verdict verdict = list->rows.size() > limit ? Verdict::kExceeded
                            : gaps.empty()            ? Verdict::kPassed
                                                      : Verdict::kIncomplete;
    note(verdict, std::move(gaps));
    findings_.errors = {list, limit, verdict};
    return {};
  }

  void note(Verdict verdict, std::vector<report::Warning> gaps) {
    for (report::Warning& gap : gaps) {
      if (std::ranges::count(findings_.gaps, gap.message, &report::Warning::message) == 0)
        findings_.gaps.push_back(std::move(gap));
    }
    findings_.verdict = std::max(findings_.verdict, verdict);
  }

  static report::Warning uncertain_peak(const report::Table& table) {
    const auto range = [](const report::HeapPeak& peak) {
      return fmt::format("between {} and {}", report::format_size(peak.figures.bytes, View::kPeak),
                         report::format_size(peak.at_most_bytes, View::kPeak));
    };
    return {"peak_uncertain",
            fmt::format("The processes' peak was {}{}: their timelines do not show which spikes "
                        "met. Raise the limit, or check one program with --exe.",
                        range(*table.peak),
                        table.base_peak ? ", and in the base " + range(*table.base_peak) : "")};
  }

  const proto::Recording& recording_;
  report::DisplayStacks stacks_;
  report::Processes processes_;
  CheckFindings findings_;
};

Result<CheckReport> check_against(const proto::Recording& recording, const report::Base* base,
                                  const CheckOptions& options) {
  auto processes = report::select_processes(recording, options.selection);
  if (!processes) return fail(processes.error());
  LimitChecker checker(recording, std::move(*processes));
  if (const Status done = checker.check(options.limits, base); !done) return fail(done.error());
  const CheckFindings& findings = checker.findings();
  auto content = options.json ? check_json(findings, options) : check_text(findings, options);
  if (!content) return fail(content.error());
  return CheckReport{findings.verdict, std::move(*content)};
}

}  // namespace

Result<CheckReport> check_limits(const proto::Recording& recording, const CheckOptions& options) {
  if (options.limits.is_empty()) return fail(ErrorKind::kInvalid, "there is no limit to check");
  if (!options.limits.growth) return check_against(recording, nullptr, options);
  if (options.base == nullptr) return fail(ErrorKind::kInvalid, "a limit on growth needs a base");
  const auto processes = report::select_processes(*options.base, options.selection);
  if (!processes) return fail(ErrorKind::kNotFound, "in the base: {}", processes.error().message);
  const report::Base base{*options.base, *processes,
                          static_cast<uint32_t>(recording.stacks_size())};
  return check_against(report::join_stacks(recording, *options.base), &base, options);
}

}  // namespace alloctrace::check
