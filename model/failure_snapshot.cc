#include "model/failure_snapshot.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "proto/time_to_die.h"

namespace alloctrace::model {
namespace {

constexpr uint64_t kBetweenFailureSnapshotsNs = 1'000'000'000;  // each walks every row
constexpr unsigned kMaxRepeatedFailures = 3;

uint64_t mapped_in(Snapshot& state) {
  uint64_t bytes = 0;
  for (const proto::Usage& usage : state.recording().processes(0).usage()) {
    bytes += usage.mapped().bytes();
  }
  return bytes;
}

}  // namespace

void FailureSnapshot::record_out_of_memory(uint64_t time_ns, uint64_t mapped_bytes) {
  if (!kept_ || time_ns >= kept_ns_ + kBetweenFailureSnapshotsNs) {
    repeated_failures_ = 0;
  } else if (failure_bytes_ == 0 && ++repeated_failures_ > kMaxRepeatedFailures) {
    return;
  }
  failure_ns_ = time_ns;
  failure_bytes_ = mapped_bytes;
}

bool FailureSnapshot::should_keep(uint64_t time_ns, uint64_t mapped_bytes) const {
  return mapped_bytes < failure_bytes_ - failure_bytes_ / 32 &&
         time_ns < failure_ns_ + proto::kMostNsToDie;
}

void FailureSnapshot::keep(uint64_t time_ns, Snapshot state) {
  failure_bytes_ = 0;
  kept_ns_ = time_ns;
  kept_ = std::make_unique<Snapshot>(std::move(state));
  kept_bytes_ = kept_->recording().SpaceUsedLong();
}

void FailureSnapshot::expire(uint64_t time_ns) {
  if (time_ns > kept_ns_ + proto::kMostNsToDie) kept_.reset();
}

void FailureSnapshot::restore(uint64_t time_ns, Snapshot& last) const {
  // The final state is the better one if a later failure is not in the kept state, or if the
  // process went on working.
  if (!kept_ || failure_bytes_ != 0 || repeated_failures_ > kMaxRepeatedFailures) return;
  const uint64_t before = mapped_in(*kept_);
  if (time_ns > kept_ns_ + proto::ns_to_die(before)) return;
  const uint64_t after = mapped_in(last);
  if (after > before - before / 4) return;

  const proto::Process ended = std::move(*last.recording().mutable_processes(0));
  last = *kept_;
  proto::Process& process = *last.recording().mutable_processes(0);
  process.set_fate(ended.fate());
  process.set_exit_code(ended.exit_code());
  process.set_resident_unconfirmed(true);
  last.recording().mutable_postmortem()->set_detail(fmt::format(
      "it gave back {} in its last {}, so this dump shows it just before that",
      format_bytes(before - after), format_duration(time_ns - std::min(time_ns, kept_ns_))));
}

}  // namespace alloctrace::model
