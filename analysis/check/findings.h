// What a check found, and the two ways to print it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analysis/check/check.h"
#include "report/errors/error_list.h"
#include "report/warnings.h"

namespace alloctrace::check {

// One figure against its limit. In a comparison, the limit is on the table's change.
struct LimitFinding {
  std::string_view key;
  report::Table table;
  report::Sum limit = 0;
  Verdict verdict = Verdict::kPassed;
};

struct ErrorsFinding {
  std::shared_ptr<const report::ErrorList> list;
  uint64_t limit = 0;
  Verdict verdict = Verdict::kPassed;
};

struct CheckFindings {
  Verdict verdict = Verdict::kPassed;
  std::vector<LimitFinding> limits;
  std::optional<ErrorsFinding> errors;
  std::vector<report::Warning> gaps;
};

std::string check_text(const CheckFindings& findings, const CheckOptions& options);
Result<std::string> check_json(const CheckFindings& findings, const CheckOptions& options);

}  // namespace alloctrace::check
