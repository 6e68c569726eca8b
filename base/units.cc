#include "base/units.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "base/text.h"

namespace alloctrace {
namespace {

struct Unit {
  std::array<std::string_view, 5> spellings;
  double factor;
};

constexpr std::array<Unit, 5> kByteUnits{{{{"b", "byte", "bytes"}, 1},
                                          {{"k", "kb", "ki", "kib"}, 0x1p10},
                                          {{"m", "mb", "mi", "mib"}, 0x1p20},
                                          {{"g", "gb", "gi", "gib"}, 0x1p30},
                                          {{"t", "tb", "ti", "tib"}, 0x1p40}}};
constexpr std::array<Unit, 5> kTimeUnits{{{{"s", "sec", "secs", "second", "seconds"}, 1e9},
                                          {{"ms", "msec"}, 1e6},
                                          {{"m", "min", "mins", "minute", "minutes"}, 60e9},
                                          {{"h", "hr", "hour", "hours"}, 3600e9},
                                          {{"d", "day", "days"}, 86400e9}}};
constexpr double kLargest = 0x1p62;

void skip_spaces(std::string_view& text) {
  while (!text.empty() && std::isspace(static_cast<unsigned char>(text.front()))) {
    text.remove_prefix(1);
  }
}

// Consumes a number and its unit. Without a unit, `bare` says whether the first one is meant.
std::optional<double> take_quantity(std::string_view& text, std::span<const Unit> units,
                                    bool bare) {
  skip_spaces(text);
  double number = 0;
  const auto parsed =
      std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
  if (parsed.ec != std::errc() || text.front() == '-' || !std::isfinite(number)) return {};
  text.remove_prefix(static_cast<size_t>(parsed.ptr - text.data()));
  skip_spaces(text);
  std::string name;
  for (; !text.empty() && std::isalpha(static_cast<unsigned char>(text[0]));
       text.remove_prefix(1)) {
    name += static_cast<char>(std::tolower(static_cast<unsigned char>(text[0])));
  }
  skip_spaces(text);
  if (name.empty()) {
    return bare && text.empty() ? std::optional(number * units[0].factor) : std::nullopt;
  }
  for (const Unit& unit : units) {
    if (std::count(unit.spellings.begin(), unit.spellings.end(), name)) return number * unit.factor;
  }
  return {};
}

}  // namespace

Result<uint64_t> parse_bytes(std::string_view text) {
  std::string_view rest = text;
  const auto bytes = take_quantity(rest, kByteUnits, true);
  if (!bytes || !rest.empty() || (*bytes > 0 && *bytes < 1)) {
    return fail(ErrorKind::kInvalid, "'{}' is not a size; write it like 4096, 512K or 64MiB",
                printable(text));
  }
  if (*bytes > kLargest) return fail(ErrorKind::kLimit, "'{}' is too large", printable(text));
  return static_cast<uint64_t>(*bytes);
}

Result<std::chrono::nanoseconds> parse_duration(std::string_view text) {
  std::string_view rest = text;
  double total = 0;
  do {
    const auto part = take_quantity(rest, kTimeUnits, rest.size() == text.size());
    if (!part) {
      return fail(ErrorKind::kInvalid, "'{}' is not a duration; write it like 500ms, 10s or 1h30m",
                  printable(text));
    }
    total += *part;
  } while (!rest.empty());
  if (total > kLargest) return fail(ErrorKind::kLimit, "'{}' is too long", printable(text));
  return std::chrono::nanoseconds(std::llround(total));
}

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kNames{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1023.95; ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kNames.at(unit));
}

std::string format_count(uint64_t count) {
  std::string text = std::to_string(count);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string format_slowdown(double factor) {
  return fmt::format("{:.{}f}x", factor, factor < 1.995 ? 2 : factor < 9.95 ? 1 : 0);
}

std::string format_duration(uint64_t nanoseconds) {
  const auto ns = static_cast<double>(nanoseconds);
  if (ns > 0 && ns < 0.05e6) return "<0.1 ms";
  if (ns < 9.95e6) return fmt::format("{:.1f} ms", ns / 1e6);
  if (ns < 999.5e6) return fmt::format("{:.0f} ms", ns / 1e6);
  if (ns < 59.95e9) return fmt::format("{:.1f} s", ns / 1e9);
  const auto seconds = std::llround(ns / 1e9);
  if (seconds < 3600) return fmt::format("{}m {:02}s", seconds / 60, seconds % 60);
  if (seconds < 86400) return fmt::format("{}h {:02}m", seconds / 3600, seconds / 60 % 60);
  return fmt::format("{}d {:02}h", seconds / 86400, seconds / 3600 % 24);
}

}  // namespace alloctrace
