#include "daemon/report/views.h"

#include <fmt/format.h>

#include <map>

#include "base/text.h"
#include "proto/uint128.h"

namespace alloctrace::report {
namespace {

Figures from(const proto::Amount& amount, double variance = 0) {
  return {amount.bytes(), amount.count(), variance};
}

Failure unknown_pid(const proto::Recording& recording, uint32_t pid) {
  constexpr size_t kMaxListed = 20;
  std::map<uint32_t, std::string_view> names;  // of each PID's last image
  std::string hint;
  for (const proto::Process& process : recording.processes()) {
    names[process.pid()] = process.name();
    if (hint.empty() && pid != 0 && process.namespace_pid() == pid) {
      hint = fmt::format("; the process that saw itself as {} is {}", pid, process.pid());
    }
  }
  std::vector<std::string> listed;
  for (const auto& [present, name] : names) {
    if (listed.size() == kMaxListed) {
      listed.push_back(fmt::format("and {} more", names.size() - kMaxListed));
      break;
    }
    listed.push_back(fmt::format("{} ({})", present, printable(name)));
  }
  if (listed.empty()) listed.emplace_back("no process");
  return fail(ErrorKind::kNotFound, "PID {} is not in the recording, which has {}{}", pid,
              fmt::join(listed, ", "), hint);
}

}  // namespace

Result<Processes> select_processes(const proto::Recording& recording, std::optional<uint32_t> pid) {
  Processes selected;
  for (const proto::Process& process : recording.processes()) {
    if (!pid || process.pid() == *pid) selected.push_back(&process);
  }
  if (pid && selected.empty()) return unknown_pid(recording, *pid);
  return selected;
}

Figures figures_of(const proto::Process& process, const proto::Usage& usage, View view) {
  const bool retired = process.fate() == proto::Process::FATE_REPLACED;
  switch (view) {
    case View::kLive: return retired ? Figures{} : from(usage.live(), usage.live_variance());
    case View::kPeak: return from(usage.peak());
    case View::kAllocated: return from(usage.allocated(), usage.allocated_variance());
    case View::kTemporary: return from(usage.temporary());
    case View::kSpacetime: return {load(usage.byte_nanoseconds()), load(usage.block_nanoseconds())};
    case View::kMapped: return retired ? Figures{} : from(usage.mapped());
    case View::kFailed: return from(usage.failed());
  }
  return {};
}

Figures total_of(const proto::Process& process, View view) {
  Figures total;
  for (const proto::Usage& usage : process.usage()) total += figures_of(process, usage, view);
  return total;
}

Figures total_of(const Processes& processes, View view) {
  Figures total;
  for (const proto::Process* process : processes) total += total_of(*process, view);
  return total;
}

std::string decimal(Sum value, int exponent) {
  std::string digits = fmt::format("{}", value);
  if (value == 0) return digits;
  if (exponent >= 0) return digits.append(static_cast<size_t>(exponent), '0');
  const auto places = static_cast<size_t>(-exponent);
  if (digits.size() <= places) digits.insert(0, places + 1 - digits.size(), '0');
  return digits.insert(digits.size() - places, ".");
}

}  // namespace alloctrace::report
