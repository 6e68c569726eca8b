#include "report/table/views.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/addresses.h"
#include "base/text.h"
#include "proto/uint128.h"
#include "report/table/heap_peak.h"

namespace alloctrace::report {
namespace {

Figures resident_at(Change bytes) {
  return {static_cast<Sum>(bytes), static_cast<Sum>(bytes) / kPageBytes};
}

// Both figures are estimates, so a stack can have grown by more than it holds.
Change resident_after_growth(const proto::Usage& usage) {
  return std::max<Change>(usage.resident().bytes(), usage.grown_bytes());
}

Figures from(const proto::Amount& amount, double variance = 0) {
  return {amount.bytes(), amount.count(), variance};
}

constexpr size_t kMaxListed = 20;

Failure no_such_program(const proto::Recording& recording, const ProcessSelection& selection) {
  std::set<std::string> programs;
  for (const proto::Process& process : recording.processes()) {
    if (!process.executable().empty()) programs.insert(printable(process.executable()));
  }
  const size_t listed = std::min(programs.size(), kMaxListed);
  return fail(
      ErrorKind::kNotFound, "no process matches {} in the recording, which has {}{}",
      selection.describe(),
      fmt::join(programs.begin(), std::next(programs.begin(), static_cast<int>(listed)), ", "),
      listed == 0                ? "no program"
      : listed < programs.size() ? fmt::format(", and {} more", programs.size() - listed)
                                 : "");
}

Failure no_match(const proto::Recording& recording, const ProcessSelection& selection) {
  if (selection.executable && !selection.pid) return no_such_program(recording, selection);
  const uint32_t pid = selection.pid.value_or(0);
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
  if (!selection.pid || names.contains(pid)) {
    return fail(ErrorKind::kNotFound, "no process matches {} in the recording, which has {}",
                selection.describe(), fmt::join(listed, ", "));
  }
  return fail(ErrorKind::kNotFound, "PID {} is not in the recording, which has {}{}", pid,
              fmt::join(listed, ", "), hint);
}

}  // namespace

Result<Processes> select_processes(const proto::Recording& recording,
                                   const ProcessSelection& selection) {
  const auto identity_of = [](const proto::Process& process) {
    return ProcessIdentity{process.pid(),        process.parent_pid(), process.name(),
                           process.executable(), process.unit(),       container_of(process)};
  };
  std::vector<ProcessIdentity> all;
  if (selection.children)
    std::ranges::transform(recording.processes(), std::back_inserter(all), identity_of);
  const std::set<uint32_t> family = selection.choose(all);
  Processes selected;
  for (const proto::Process& process : recording.processes()) {
    if (selection.is_empty() || family.contains(process.pid()) ||
        selection.matches(identity_of(process)))
      selected.push_back(&process);
  }
  if (!selection.is_empty() && selected.empty()) return no_match(recording, selection);
  return selected;
}

const proto::Process* last_image(const Processes& processes, uint32_t pid) {
  const auto found =
      std::ranges::find(processes.rbegin(), processes.rend(), pid, &proto::Process::pid);
  return found == processes.rend() ? nullptr : *found;
}

bool has_view(const proto::Recording& recording, const Processes& processes, View view) {
  switch (view) {
    case View::kResident: return recording.resident_sample_pages() > 0;
    case View::kMapped: return !lacks_bpf(recording);
    case View::kGrowth: return std::ranges::any_of(processes, &proto::Process::has_growth);
    case View::kLost:
      return std::ranges::any_of(processes, [](auto* process) { return was_scanned(*process); });
    case View::kPinned:
      return std::ranges::any_of(processes, [](auto* process) { return has_heap_pages(*process); });
    default:
      return !info(view).of_heap || processes.empty() ||
             !std::ranges::all_of(processes, [](auto* process) { return lacks_heap(*process); });
  }
}

bool lacks_bpf(const proto::Recording& recording) {
  return recording.mapping_source() == proto::Recording::MAPPING_SOURCE_NONE;
}

bool was_scanned(const proto::Process& process) {
  if (!process.has_leak_scan()) return false;
  // A scan that failed leaves its problem and no classes.
  const proto::LeakScan& scan = process.leak_scan();
  return scan.problem().empty() || scan.suppressed().count() > 0 ||
         std::ranges::any_of(process.usage(), [](const proto::Usage& usage) {
           return usage.definitely_lost().count() > 0 || usage.indirectly_lost().count() > 0 ||
                  usage.possibly_lost().count() > 0 || usage.still_reachable().count() > 0;
         });
}

bool heap_began_late(const proto::Process& process) {
  return process.has_heap_window() && !lacks_heap(process) &&
         (process.predates_window() || process.heap_window().start_ns() > process.start_ns());
}

uint64_t heap_sample_bytes(const proto::Recording& recording, const Processes& processes) {
  uint64_t largest = 0;
  for (const proto::Process* process : summed_in(processes, View::kLive)) {
    if (process->has_sampler()) {
      largest = std::max(largest, process->sampler().sample_bytes());
    } else if (process->has_heap_window()) {
      largest = std::max(largest, process->heap_window().sample_bytes());
    } else if (std::ranges::any_of(process->allocators(), &proto::Allocator::covered)) {
      largest = std::max(largest, recording.sample_bytes());
    }
  }
  return largest > 0 ? largest : recording.sample_bytes();
}

bool lacks_heap(const proto::Process& process) {
  return process.has_heap_window() &&
         process.heap_window().state() == proto::HeapWindow::STATE_NEVER;
}

std::optional<uint64_t> heap_age_ns(const proto::Process& process) {
  const proto::HeapWindow& window = process.heap_window();
  const auto state = window.state();
  if (state == proto::HeapWindow::STATE_NEVER || state == proto::HeapWindow::STATE_CURRENT)
    return {};
  return process.end_ns() - std::min(process.end_ns(), window.end_ns());
}

Processes summed_in(const Processes& processes, View view) {
  if (!info(view).of_heap) return processes;
  Processes current;
  Processes stale;
  for (const proto::Process* process : processes) {
    if (!lacks_heap(*process)) (heap_age_ns(*process) ? stale : current).push_back(process);
  }
  return current.empty() ? stale : current;
}

std::optional<uint64_t> age_ns(const Processes& processes, View view) {
  std::optional<uint64_t> oldest;
  if (!info(view).of_heap) return oldest;
  for (const proto::Process* process : summed_in(processes, view)) {
    oldest = std::max(oldest, heap_age_ns(*process));
  }
  return oldest;
}

Figures figures_of(const proto::Process& process, const proto::Usage& usage, View view) {
  const bool replaced = process.fate() == proto::Process::FATE_REPLACED;
  switch (view) {
    case View::kLive: return replaced ? Figures{} : from(usage.live(), usage.live_variance());
    case View::kPeak: return from(usage.peak());
    case View::kAllocated: return from(usage.allocated(), usage.allocated_variance());
    case View::kTemporary: return from(usage.temporary());
    case View::kSpacetime: return {load(usage.byte_nanoseconds()), load(usage.block_nanoseconds())};
    case View::kMapped: return replaced ? Figures{} : from(usage.mapped());
    case View::kFailed: return from(usage.failed());
    case View::kResident: return replaced ? Figures{} : from(usage.resident());
    case View::kGrowth:
      return replaced || !process.has_growth() ? Figures{}
                                               : resident_at(resident_after_growth(usage));
    case View::kLost: return from(usage.definitely_lost()) += from(usage.indirectly_lost());
    case View::kPinned: return replaced ? Figures{} : from(usage.pinned());
    case View::kErrors: break;
  }
  return {};
}

WindowClock::WindowClock(const proto::Recording& recording, const Processes& processes) {
  if (recording.origin() != proto::Recording::ORIGIN_AGENT || processes.empty()) return;
  start_ns_ = std::ranges::min(processes, {}, &proto::Process::start_ns)->start_ns();
}

// These walk what may be a million stacks, several times for each report.
[[gnu::flatten]] Figures total_of(const proto::Process& process, View view) {
  Figures total;
  for (const proto::Usage& usage : process.usage()) total += figures_of(process, usage, view);
  return total;
}

Figures total_of(const Processes& processes, View view) {
  if (view == View::kPeak) return find_heap_peak(processes).figures;
  Figures total;
  for (const proto::Process* process : summed_in(processes, view)) {
    total += total_of(*process, view);
  }
  return total;
}

[[gnu::flatten]] bool is_empty(const Processes& processes, View view) {
  return std::ranges::all_of(summed_in(processes, view), [&](const proto::Process* process) {
    return std::ranges::all_of(process->usage(), [&](const proto::Usage& usage) {
      return figures_of(*process, usage, view).empty();
    });
  });
}

Totals totals_of(const Processes& processes) {
  const bool sums_stale = age_ns(processes, View::kLive).has_value();
  Totals totals;
  for (const proto::Process* process : processes) {
    const bool sums_heap = !lacks_heap(*process) && heap_age_ns(*process).has_value() == sums_stale;
    for (const proto::Usage& usage : process->usage()) {
      for (size_t i = 0; i < kViews.size(); ++i) {
        if (sums_heap || !kViews[i].of_heap)
          totals[i] += figures_of(*process, usage, kViews[i].view);
      }
    }
  }
  totals[static_cast<size_t>(View::kPeak)] = total_of(processes, View::kPeak);
  return totals;
}

Figures figures_before_growth(const proto::Process& process, const proto::Usage& usage) {
  if (process.fate() == proto::Process::FATE_REPLACED || !process.has_growth()) return {};
  return resident_at(resident_after_growth(usage) - usage.grown_bytes());
}

Figures total_before_growth(const Processes& processes) {
  Figures total;
  for (const proto::Process* process : processes) {
    for (const proto::Usage& usage : process->usage())
      total += figures_before_growth(*process, usage);
  }
  return total;
}

Change grown_bytes(const Processes& processes) {
  return static_cast<Change>(total_of(processes, View::kGrowth).bytes -
                             total_before_growth(processes).bytes);
}

double resident_variance(const proto::Recording& recording, Sum bytes) {
  // Each page is followed with a chance of 1 in N, and then counts N times.
  const double one_in = std::max(recording.resident_sample_pages(), 1U);
  return static_cast<double>(bytes) * kPageBytes * (one_in - 1);
}

std::string decimal(Sum value, int exponent) {
  std::string digits = fmt::format("{}", value);
  if (value == 0) return digits;
  if (exponent >= 0) return digits.append(static_cast<size_t>(exponent), '0');
  const auto places = static_cast<size_t>(-exponent);
  if (digits.size() <= places) digits.insert(0, places + 1 - digits.size(), '0');
  return digits.insert(digits.size() - places, ".");
}

std::string signed_decimal(Change value, int exponent) {
  return (value < 0 ? "-" : "") + decimal(magnitude(value), exponent);
}

}  // namespace alloctrace::report
