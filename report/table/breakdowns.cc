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
