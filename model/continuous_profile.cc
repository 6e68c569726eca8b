#include "model/continuous_profile.h"

#include <algorithm>

#include "abi/sampling.h"

namespace alloctrace::model {
namespace {

// A change in the RSS is reported only once it amounts to a group of pages.
uint64_t most_anonymous_bytes(const std::optional<Rss>& rss) {
  return rss ? rss->anonymous_bytes + rss->swap_bytes + PAGE_GROUP * kPageBytes : UINT64_MAX;
}

}  // namespace

ContinuousProfile::ContinuousProfile(const ProfileOptions& options,
                                     const proto::Losses& shared_losses, ImageId image,
                                     uint64_t start_ns, proto::Process facts)
    : profile_(options, shared_losses),
      member_(*profile_.add_member(image, start_ns, std::move(facts))) {
  member_.takes_heap = false;
  member_.facts.mutable_heap_window()->set_reason("too young for probes");
}

void ContinuousProfile::prepare_heap(uint64_t time_ns, uint32_t sample_bytes) {
  member_.tracker.advance(time_ns);
  member_.tracker.forget_heap();
  member_.takes_heap = true;
  member_.set_source(best_source(member_.facts));
  profile_.set_sample_bytes(sample_bytes);
  proto::HeapWindow& window = *member_.facts.mutable_heap_window() = {};
  window.set_reason("its probes are going in");
  window.set_start_ns(member_.tracker.in_window(time_ns));
  window.set_sample_bytes(sample_bytes);
}

void ContinuousProfile::open_heap(uint64_t time_ns) {
  if (!member_.takes_heap) return;
  proto::HeapWindow& window = *member_.facts.mutable_heap_window();
  window.set_state(proto::HeapWindow::STATE_CURRENT);
  window.set_start_ns(member_.tracker.in_window(time_ns));
  window.clear_reason();
  older_bytes_ = most_anonymous_bytes(member_.tracker.rss());
}

void ContinuousProfile::close_heap(uint64_t time_ns, const std::string& reason) {
  proto::HeapWindow& window = *member_.facts.mutable_heap_window();
  window.set_reason(reason);
  if (!std::exchange(member_.takes_heap, false)) return;
  member_.tracker.advance(time_ns);
  member_.tracker.freeze_heap();
  window.set_state(proto::HeapWindow::STATE_DATED);
  window.set_end_ns(std::max(window.start_ns(), member_.tracker.in_window(time_ns)));
}

// What is swapped out has still leaked.
void ContinuousProfile::sample_growth(uint64_t time_ns, uint64_t least_bytes) {
  failure_snapshot_.expire(time_ns);
  older_bytes_ = std::min(older_bytes_, most_anonymous_bytes(member_.tracker.rss()));
  const Rss rss = member_.tracker.rss().value_or(Rss());
  const GrowthDetector::Point point{member_.tracker.in_window(time_ns),
                                    rss.anonymous_bytes + rss.swap_bytes};
  for (const size_t mark : growth_.add(point, least_bytes)) member_.tracker.mark_growth(mark);
}

void ContinuousProfile::record_out_of_memory(uint64_t time_ns) {
  last_failure_ns = time_ns;
  failure_snapshot_.record_out_of_memory(time_ns, member_.tracker.mapped_bytes());
}

void ContinuousProfile::record_unmap(uint64_t time_ns, uint64_t bytes,
                                     const proto::Losses& shared_losses) {
  const uint64_t mapped = member_.tracker.mapped_bytes();
  if (!failure_snapshot_.should_keep(time_ns, mapped - std::min(mapped, bytes))) return;
  Snapshot state;
  write(time_ns, shared_losses, UINT64_MAX, true, state);
  failure_snapshot_.keep(time_ns, std::move(state));
}

void ContinuousProfile::write(uint64_t time_ns, const proto::Losses& shared_losses,
                              uint64_t least_growth_bytes, bool with_regions, Snapshot& snapshot) {
  const GrowthDetector::Verdict verdict = growth(least_growth_bytes);
  profile_.write(time_ns, shared_losses, {0, verdict.mark, with_regions}, snapshot);
  proto::Process& process = *snapshot.recording().mutable_processes()->rbegin();
  if (process.heap_window().state() == proto::HeapWindow::STATE_CURRENT)
    process.mutable_heap_window()->set_end_ns(process.end_ns());
  process.clear_unmatched_frees();
  proto::Growth& written = *process.mutable_growth();
  written.set_rising(verdict.rising);
  written.set_bytes_per_second(verdict.bytes_per_second);
  written.set_since_ns(std::clamp(verdict.since_ns, process.start_ns(), process.end_ns()));
  for (const GrowthDetector::Point& point : growth_.recent()) {
    if (point.time_ns < process.start_ns() || point.time_ns > process.end_ns()) continue;
    proto::Growth::Point* added = written.add_recent();
    added->set_time_ns(point.time_ns);
    added->set_anonymous_bytes(point.bytes);
  }
  if (process.fate() == proto::Process::FATE_EXITED) failure_snapshot_.restore(time_ns, snapshot);
}

size_t ContinuousProfile::memory_bytes() const {
  return kEmptyBytes + profile_.memory_bytes() + failure_snapshot_.memory_bytes();
}

}  // namespace alloctrace::model
