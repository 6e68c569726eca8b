#include "analysis/check/limits.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <re2/re2.h>

#include <cmath>

#include "base/text.h"
#include "base/units.h"

namespace alloctrace::check {

Result<GrowthLimit> parse_growth(std::string_view text) {
  constexpr int kMostPercent = 100'000;
  const std::string given(text);
  double percent = 0;
  if (RE2::FullMatch(given, R"(\s*\+?(\d*\.?\d+)\s*%\s*)", &percent) && percent <= kMostPercent)
    return GrowthLimit{.parts_per_million = static_cast<uint64_t>(std::llround(percent * 10'000))};
  // A bare fraction is more likely a ratio than a part of a byte.
  const auto bytes = parse_bytes(text);
  if (bytes && !RE2::FullMatch(given, R"(\s*\d*\.\d*\s*)")) return GrowthLimit{.bytes = *bytes};
  return fail(ErrorKind::kInvalid,
              "'{}' is neither a percentage from 0% to {}% nor a size such as 64M", printable(text),
              kMostPercent);
}

Result<uint64_t> parse_count(std::string_view text) {
  std::string digits;
  std::string suffix;
  if (RE2::FullMatch(absl::AsciiStrToLower(std::string(text)),
                     R"(\s*(\d+|\d{1,3}(?:[,_]\d{3})+)\s*([kmg]?)\s*)", &digits, &suffix)) {
    std::erase_if(digits, [](char c) { return c == ',' || c == '_'; });
    digits.append(suffix.empty() ? 0 : 3 * (std::string_view("kmg").find(suffix) + 1), '0');
    if (uint64_t count = 0; absl::SimpleAtoi(digits, &count)) return count;
  }
  return fail(ErrorKind::kInvalid,
              "'{}' is not a whole number below 2^64, such as 0, 250000 or 250k", printable(text));
}

}  // namespace alloctrace::check
