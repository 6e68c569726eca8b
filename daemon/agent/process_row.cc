#include "daemon/agent/process_row.h"

#include <algorithm>

#include "api/live_heap.h"
#include "base/clock.h"
#include "base/container.h"
#include "base/text.h"
#include "base/units.h"
#include "model/capped_estimates.h"
#include "model/heap_source.h"
#include "proto/outside_heap.h"

namespace alloctrace::daemon {
namespace {

// The kernel's running count of a process's pages can be this far behind, and so be 0.
constexpr uint64_t kCountLagBytes = 128 << 10;

uint64_t size_of(const model::HeapTracker& tracker, const proto::WatchedProcess& row) {
  return std::max(row.anonymous_bytes() + tracker.rss().value_or(model::Rss()).swap_bytes,
                  kCountLagBytes);
}

// One sample can weigh more than a small process.
uint64_t capped_live_bytes(const model::HeapTracker& tracker, uint64_t size) {
  const uint64_t estimate = tracker.live_bytes();
  // The variance takes a walk through the rows.
  return estimate > size && model::exceeds_by_chance(estimate, tracker.rows().live_variance(), size)
             ? size
             : estimate;
}

// Blocks that came since the probes went in may lie in older pages, which they then explain.
void describe_unseen_memory(model::ContinuousProfile& continuous, proto::WatchedProcess& row) {
  const model::Profile::Member& member = continuous.member();
  const auto parts = member.tracker.outside_heap(member.facts, member.sample_bytes, nullptr);
  const uint64_t anonymous = row.anonymous_bytes();
  uint64_t outside = 0;
  for (const proto::OutsideHeap& part : parts) {
    if (proto::may_be_heap(part)) outside += std::min(part.bytes(), anonymous - outside);
  }
  const uint64_t unexplained = anonymous - std::min(anonymous, outside + row.live_heap_bytes());
  const uint64_t older = std::min(continuous.older_bytes(), unexplained);
  if (outside + older >= anonymous / proto::kNegligibleOneIn) row.set_unseen_bytes(outside + older);
  row.set_missing_bytes(proto::missing_bytes(parts, anonymous));

  if (!api::lacks_memory(row)) return;
  if (older > outside) {
    row.set_reason("its live heap lacks what it allocated before it was followed");
  } else if (outside != 0) {
    const auto largest = std::ranges::find_if(parts, proto::may_be_heap);
    row.set_reason(fmt::format(
        "{}{} is not in its live heap; `alloctrace dump` tells what it is", format_bytes(outside),
        largest->module().empty() ? "" : fmt::format(" from {}", base_name(largest->module()))));
  }
}

void describe_unseen_allocator(const model::Profile::Member& member, proto::WatchedProcess& row) {
  const auto unseen = model::find_unseen_allocator(member.source, member.facts);
  if (!unseen) return;
  row.set_heap_partial(true);
  row.set_reason(unseen->kind() == proto::Allocator::KIND_GO
                     ? "Go's own heap is not in its live heap"
                     : fmt::format("the {} of {} is not in its live heap: {}", unseen->name(),
                                   base_name(unseen->path()), unseen->problem()));
}

void describe_current_heap(model::ContinuousProfile& continuous, proto::WatchedProcess& row) {
  constexpr uint64_t kUnsampledIntervals = 3;  // so many pass without a sample once in 20 times
  const model::Profile::Member& member = continuous.member();
  const uint64_t size = size_of(member.tracker, row);
  row.set_source(member.facts.has_sampler() ? proto::WatchedProcess::SOURCE_SAMPLER
                                            : proto::WatchedProcess::SOURCE_PROBES);
  row.set_reason("within its budget");
  row.set_live_heap_bytes(capped_live_bytes(member.tracker, size));
  describe_unseen_memory(continuous, row);
  // Only a sample shows that the sampler stands in front of the allocator.
  if (member.facts.has_sampler() && member.tracker.allocations() == 0) {
    if (row.missing_bytes() == 0) row.set_reason("its sampler has given no sample yet");
    row.set_heap_partial(true);
  }
  describe_unseen_allocator(member, row);
  if (row.live_heap_bytes() == 0 && !row.heap_partial()) {
    const uint64_t unsampled = kUnsampledIntervals * sample_bytes_of(member.facts);
    row.set_live_heap_below_bytes(std::min(size, row.unseen_bytes() + unsampled) + kCountLagBytes);
  }
}

}  // namespace

void describe_identity(const proto::Process& facts, proto::WatchedProcess& row) {
  row.set_pid(facts.pid());
  row.set_daemon_pid(facts.pid());
  row.set_namespace_pid(facts.namespace_pid());
  row.set_user(facts.user());
  row.set_name(facts.name());
  row.set_executable(facts.executable());
  row.set_unit(facts.unit());
  set_container(container_of(facts), row);
  row.set_cgroup(facts.cgroup());
}

void describe_heap(model::ContinuousProfile& continuous, uint64_t least_growth_bytes,
                   proto::WatchedProcess& row) {
  const model::Profile::Member& member = continuous.member();
  const proto::HeapWindow& window = member.facts.heap_window();
  const uint64_t now_ns = member.tracker.in_window(monotonic_ns());
  row.set_source(proto::WatchedProcess::SOURCE_PAGES);
  row.set_reason(window.reason());
  if (window.state() == proto::HeapWindow::STATE_CURRENT) describe_current_heap(continuous, row);
  if (window.state() == proto::HeapWindow::STATE_DATED) {
    row.set_dated_heap_bytes(capped_live_bytes(member.tracker, size_of(member.tracker, row)));
    row.set_dated_heap_age_ns(now_ns - window.end_ns());
  }
  row.set_watched_ns(now_ns - member.tracker.start_ns());
  row.set_mapped_bytes(member.tracker.mapped_bytes());
  const model::GrowthDetector::Verdict growth = continuous.growth(least_growth_bytes);
  row.set_rising(growth.rising);
  row.set_growth_bytes_per_second(growth.bytes_per_second);
  row.set_lost_events(member.counters.lost_events - member.counters_before.lost_events);
}

uint64_t sample_bytes_of(const proto::Process& facts) {
  return facts.has_sampler() ? facts.sampler().sample_bytes() : facts.heap_window().sample_bytes();
}

}  // namespace alloctrace::daemon
