#include "report/table/breakdowns.h"

#include <algorithm>

namespace alloctrace::report {
namespace {

void add_leak_classes(const proto::Usage& usage, LeakBreakdown& breakdown) {
  Figures rest{usage.live().bytes(), usage.live().count()};
  size_t index = 0;
  for (const proto::Amount* amount : {&usage.definitely_lost(), &usage.indirectly_lost(),
                                      &usage.possibly_lost(), &usage.still_reachable()}) {
    breakdown.at(index++) += {amount->bytes(), amount->count()};
    rest.bytes -= amount->bytes();
    rest.count -= amount->count();
  }
  breakdown[kSuppressed] += rest;
}

}  // namespace

MemoryBreakdown breakdown_of(const proto::Recording& recording, const proto::Process& process) {
  MemoryBreakdown breakdown{.explained = total_of(process, View::kResident),
                            .reserved = total_of(process, View::kMapped).bytes};
  breakdown.explained.variance = resident_variance(recording, breakdown.explained.bytes);
  if (process.has_end_anonymous_bytes() && process.has_end_file_bytes()) {
    const Sum anonymous = process.end_anonymous_bytes();
    breakdown.rss = {.total = anonymous + process.end_file_bytes(),
                     .file = process.end_file_bytes(),
                     .unexplained = anonymous - std::min(anonymous, breakdown.explained.bytes)};
  }
  const bool probed = process.has_heap_window()
                          ? !lacks_heap(process)
                          : std::ranges::any_of(process.allocators(), &proto::Allocator::covered);
  if (!probed) return breakdown;
  const Sum live = total_of(process, View::kLive).bytes;
  breakdown.live = live;
  if (!heap_age_ns(process)) breakdown.gap = static_cast<Change>(breakdown.explained.bytes - live);
  return breakdown;
}

// The estimates may together exceed the RSS. So the surest are taken from it first, and each gets
// no more than is left.
std::optional<RssParts> rss_parts_of(const proto::Process& process) {
  const proto::ResidentParts& resident = process.resident_parts();
  const bool has_pages = !resident.has_polled_anonymous_bytes();
  if (!process.has_resident_parts() || process.fate() == proto::Process::FATE_REPLACED ||
      (has_pages && !process.has_end_anonymous_bytes())) {
    return {};
  }
  const Sum file = has_pages ? process.end_file_bytes() : resident.polled_file_bytes();
  Sum left = has_pages ? process.end_anonymous_bytes() : resident.polled_anonymous_bytes();
  RssParts split{.rss = left + file, .live_heap = total_of(process, View::kLive).bytes};
  const auto take = [&](RssParts::Index part, Sum bytes) {
    split.parts.at(part) = std::min(bytes, left);
    left -= split[part];
  };
  const auto less = [](Sum a, Sum b) { return a - std::min(a, b); };

  split.parts[RssParts::kFile] = file;
  const proto::HeapPages& pages = process.heap_pages();
  const bool is_exact = has_heap_pages(process);
  const Sum live = less(split.live_heap, pages.absent_bytes());
  if (is_exact) {
    take(RssParts::kPinned, total_of(process, View::kPinned).bytes);
    take(RssParts::kLive, live);
    take(RssParts::kOverhead, pages.overhead_bytes());
  } else {
    take(RssParts::kLive,
         has_pages ? std::min(live, Sum{resident.heap_bytes()} + resident.older_bytes()) : live);
  }
  if (has_pages) {
    take(RssParts::kStacks, resident.stack_bytes());
    take(RssParts::kOtherMappings, resident.other_bytes());
    const Sum used = split[RssParts::kLive] + split[RssParts::kOverhead] + split[RssParts::kPinned];
    take(is_exact ? RssParts::kFree : RssParts::kAllocator, less(resident.heap_bytes(), used));
  }
  take(RssParts::kOlder, resident.older_bytes());
  take(RssParts::kUnknown, left);
  return split;
}

std::string why_no_pinned_view(const proto::Recording& recording, const Processes& processes) {
  if (recording.origin() == proto::Recording::ORIGIN_AGENT ||
      heap_sample_bytes(recording, processes) != 0) {
    return "it needs every block, and the heap was at most sampled; make an exact capture, with "
           "`alloctrace capture --max-slowdown none`";
  }
  if (processes.empty()) return "it has no process";
  return processes.front()->has_heap_pages() ? processes.front()->heap_pages().problem()
                                             : "an older release made it; record again";
}

LeakBreakdown leaks_of(const Processes& processes) {
  LeakBreakdown breakdown;
  for (const proto::Process* process : processes) {
    if (!was_scanned(*process)) continue;
    for (const proto::Usage& usage : process->usage()) add_leak_classes(usage, breakdown);
  }
  return breakdown;
}

std::optional<LeakBreakdown> leaks_of(const Table& table, const Row& row) {
  if (table.view != View::kLive && table.view != View::kLost) return {};
  if (is_by_block(table.stacks.grouping())) return {};
  std::optional<LeakBreakdown> breakdown;
  for (const Part& part : row.parts) {
    if (!was_scanned(*part.process)) continue;
    if (!breakdown) breakdown.emplace();
    add_leak_classes(*part.usage, *breakdown);
  }
  if (breakdown && table.view == View::kLost) {
    std::fill(breakdown->begin() + kPossiblyLost, breakdown->end(), Figures{});
  }
  return breakdown;
}

}  // namespace alloctrace::report
