#include "analysis/leaks/record_leaks.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/leaks/suppressed_stacks.h"
#include "base/units.h"

namespace alloctrace::leaks {
namespace {

proto::Amount* amount_of(proto::Usage& usage, LeakClass kind) {
  switch (kind) {
    case LeakClass::kDefinite: return usage.mutable_definitely_lost();
    case LeakClass::kIndirect: return usage.mutable_indirectly_lost();
    case LeakClass::kPossible: return usage.mutable_possibly_lost();
    default: return usage.mutable_still_reachable();
  }
}

// A child that shares the process's memory can outlive it, and free blocks after the scan.
bool fits_live_heap(const Scan& scan, const proto::Process& process) {
  std::unordered_map<uint32_t, std::pair<uint64_t, uint64_t>> left;
  for (const proto::Usage& usage : process.usage()) {
    left[usage.stack()] = {usage.live().bytes(), usage.live().count()};
  }
  for (const Finding& finding : scan.findings) {
    auto& [bytes, count] = left[finding.stack];
    if (finding.bytes > bytes || finding.count > count) return false;
    bytes -= finding.bytes;
    count -= finding.count;
  }
  return true;
}

Result<Scan> take_scan(Scans& scans, const proto::Process& process) {
  if (process.fate() == proto::Process::FATE_RUNNING) {
    return fail(ErrorKind::kNotFound, "it was still running when the recording ended");
  }
  auto& waiting = scans[static_cast<pid_t>(process.pid())];
  if (waiting.empty()) return fail(ErrorKind::kNotFound, "it could not be stopped at its exit");
  Result<Scan> scan = std::move(waiting.front());
  waiting.pop_front();
  if (scan && !fits_live_heap(*scan, process)) {
    return fail(ErrorKind::kSystem, "its heap changed after it was stopped");
  }
  return scan;
}

// Returns the number of live blocks that the scan did not classify.
uint64_t add_findings(const Scan& scan, SuppressedStacks& stacks, proto::Process& process,
                      LeakTotals& totals) {
  std::unordered_map<uint32_t, proto::Usage*> usage_of;
  uint64_t unclassified = 0;
  for (proto::Usage& usage : *process.mutable_usage()) {
    usage_of[usage.stack()] = &usage;
    unclassified += usage.live().count();
  }
  for (const Finding& finding : scan.findings) {
    const bool suppressed = stacks.suppresses(finding.stack, finding.kind) ||
                            (finding.kind == LeakClass::kIndirect &&
                             stacks.suppresses(finding.owner_stack, LeakClass::kDefinite));
    proto::Amount* amount = suppressed ? process.mutable_leak_scan()->mutable_suppressed()
                                       : amount_of(*usage_of[finding.stack], finding.kind);
    amount->set_bytes(amount->bytes() + finding.bytes);
    amount->set_count(amount->count() + finding.count);
    unclassified -= finding.count;
    if (!suppressed && finding.kind <= LeakClass::kIndirect) {
      totals.lost_bytes += finding.bytes;
      totals.lost_blocks += finding.count;
    }
  }
  return unclassified;
}

// Why the blocks that were scanned are not the process's whole heap; empty if they are.
std::string gap_in_tracing(const proto::Recording& recording, const proto::Process& process) {
  if (process.lost_events() != 0 || recording.losses().blocks() != 0) {
    return "events were lost, so blocks may be missing or wrongly called lost";
  }
  const bool covered = std::ranges::any_of(process.allocators(), [](const auto& allocator) {
    return allocator.covered() || allocator.kind() == proto::Allocator::KIND_GO;
  });
  return covered ? "" : "no supported allocator was found, so there were no blocks to check";
}

void add_warnings(const proto::Process& process, const Scan& scan,
                  std::vector<std::string>& problems) {
  if (process.fate() == proto::Process::FATE_KILLED) {
    problems.push_back(
        fmt::format("signal {} killed it in the middle of its work", process.signal()));
  }
  for (const proto::Allocator& allocator : process.allocators()) {
    const std::string& name = allocator.name();
    const proto::Allocator::Kind kind = allocator.kind();
    if (kind == proto::Allocator::KIND_GO || kind == proto::Allocator::KIND_POOL) continue;
    if (!allocator.covered() || allocator.late_ns() != 0) {
      problems.push_back(fmt::format(
          "some of {}'s blocks went unseen, and what only they point to may seem lost", name));
    } else if (kind != proto::Allocator::KIND_GLIBC &&
               !(kind == proto::Allocator::KIND_JEMALLOC && scan.left_out_jemalloc)) {
      problems.push_back(fmt::format(
          "{}'s free memory cannot be told from the program's, so stale pointers may hide leaks",
          name));
    }
  }
}

void record_process(const proto::Recording& recording, const Result<Scan>& scan,
                    SuppressedStacks& stacks, proto::Process& process, LeakTotals& totals) {
  const std::string failure = scan ? gap_in_tracing(recording, process) : scan.error().message;
  std::vector<std::string> problems;
  if (!failure.empty()) {
    problems.push_back(failure);
    totals.failures.push_back(
        fmt::format("{} (PID {}): {}", process.name(), process.pid(), failure));
  }
  if (scan) {
    if (const uint64_t unclassified = add_findings(*scan, stacks, process, totals)) {
      problems.push_back(
          fmt::format("blocks of a pool or in the middle of realloc have no class: {}",
                      format_count(unclassified)));
    }
    if (!scan->warning.empty()) problems.push_back(scan->warning);
    add_warnings(process, *scan, problems);
  }
  std::string& text = *process.mutable_leak_scan()->mutable_problem();
  for (const std::string& problem : problems) text += (text.empty() ? "" : "; ") + problem;
}

}  // namespace

LeakTotals record_leaks(Scans scans, const Suppressions& suppressions,
                        proto::Recording& recording) {
  LeakTotals totals;
  SuppressedStacks stacks(suppressions, recording);
  for (proto::Process& process : *recording.mutable_processes()) {
    if (process.fate() == proto::Process::FATE_REPLACED) continue;
    record_process(recording, take_scan(scans, process), stacks, process, totals);
  }
  if (recording.losses().processes() != 0 || recording.processes().empty()) {
    totals.failures.emplace_back("some processes could not be followed");
  }
  return totals;
}

}  // namespace alloctrace::leaks
