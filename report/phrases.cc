#include "report/phrases.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/units.h"

namespace alloctrace::report {
namespace {

std::string format_block_seconds(Sum nanoseconds) {
  const double seconds = static_cast<double>(nanoseconds) / 1e9;
  if (seconds < 100) return fmt::format("{:.3g} block-seconds", seconds);
  return counted((nanoseconds + 500'000'000) / 1'000'000'000, "block-second");
}

}  // namespace

std::string format_figure(Sum figure, View view, Unit unit) {
  if (unit == Unit::kBytes) return format_size(figure, view);
  return view == View::kSpacetime ? format_block_seconds(figure)
                                  : counted(figure, info(view).counted);
}

std::string describe(const proto::Process& process) {
  const bool nested = process.namespace_pid() != 0 && process.namespace_pid() != process.pid();
  return fmt::format("{} (PID {}{})", process.name(), process.pid(),
                     nested ? fmt::format(", {} in its namespace", process.namespace_pid()) : "");
}

std::string describe_all(const Processes& processes) {
  const std::string first = describe(*processes.front());
  const size_t others = processes.size() - 1;
  return others == 0 ? first : fmt::format("{} and {}", first, counted(others, "other process"));
}

std::string because(std::string_view problem) {
  if (problem.ends_with('.')) problem.remove_suffix(1);
  return problem.empty() ? "" : fmt::format(": {}", problem);
}

std::string counted(Sum count, std::string_view noun) {
  const std::string_view ending = count == 1 ? "" : noun.ends_with('s') ? "es" : "s";
  return fmt::format(
      "{} {}{}", count > UINT64_MAX ? decimal(count) : format_count(static_cast<uint64_t>(count)),
      noun, ending);
}

std::string_view mapping_call_word(proto::Refusal::Call call) {
  switch (call) {
    case proto::Refusal::CALL_MMAP: return "mmap";
    case proto::Refusal::CALL_MREMAP: return "mremap";
    case proto::Refusal::CALL_BRK: return "brk";
    case proto::Refusal::CALL_MPROTECT: return "mprotect";
    default: return {};
  }
}

std::string_view errno_name(uint32_t error) {
  const char* name = error != 0 ? strerrorname_np(static_cast<int>(error)) : nullptr;
  return name != nullptr ? name : "";
}

std::string format_utc(uint64_t unix_ns) {
  return fmt::format("{:%F %T} UTC", fmt::gmtime(static_cast<time_t>(unix_ns / 1'000'000'000)));
}

std::string signal_word(uint32_t signal) {
  const char* name = sigabbrev_np(static_cast<int>(signal));
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

std::string format_share(Sum part, Sum whole) {
  if (part == 0) return "0%";
  if (part == whole) return "100%";
  const double percent = 100 * static_cast<double>(part) / static_cast<double>(whole);
  return percent < 0.05 ? "<0.1%" : fmt::format("{:.1f}%", std::min(percent, 99.9));
}

std::string format_size(Sum bytes, View view) {
  constexpr Sum kSecond = 1'000'000'000;
  if (view == View::kSpacetime) {
    if (bytes < 100 * kSecond) return fmt::format("{:.3g} B-s", static_cast<double>(bytes) / 1e9);
    return format_size((bytes + kSecond / 2) / kSecond, View::kLive) + "-s";
  }
  if (bytes > UINT64_MAX) return fmt::format("{:.1f} EiB", static_cast<double>(bytes) / 0x1p60);
  return format_bytes(static_cast<uint64_t>(bytes));
}

std::string format_figures(const Figures& figures, View view, Unit unit) {
  const bool by_bytes = unit == Unit::kBytes;
  const std::string size = format_size(figures.bytes, view);
  if (view == View::kSpacetime) return by_bytes ? size : format_block_seconds(figures.count);
  const std::string count = counted(figures.count, info(view).counted);
  return by_bytes ? fmt::format("{} in {}", size, count) : fmt::format("{}, {}", count, size);
}

std::string format_change(Change change, View view, Unit unit) {
  return (change < 0 ? "-" : "+") + format_figure(magnitude(change), view, unit);
}

std::string format_sides(const Table& table, Sum base_value, Sum value) {
  return fmt::format("{} to {}",
                     format_figure(base_value * table.scale.step, table.view, table.unit),
                     format_figure(value * table.scale.step, table.view, table.unit));
}

std::string format_error(const Figures& figures) {
  constexpr double kErrorsAt95Percent = 1.96;
  if (figures.variance <= 0) return "";
  const auto error = static_cast<Sum>(kErrorsAt95Percent * std::sqrt(figures.variance));
  return fmt::format(" (+/- {})", format_size(error, View::kLive));
}

std::string format_age(std::optional<uint64_t> age_ns) {
  return age_ns ? fmt::format(" ({} old)", format_duration(*age_ns)) : "";
}

}  // namespace alloctrace::report
