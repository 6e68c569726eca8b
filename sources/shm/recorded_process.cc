#include "sources/shm/recorded_process.h"

#include "base/clock.h"
#include "engine/pipeline.h"

namespace alloctrace::shm {
namespace {

constexpr size_t kRecordsAtOnce = 1024;
constexpr uint64_t kRecordsBetweenWakes = RING_SLOTS / 4;
constexpr size_t kMaxFindings = 1 << 20;

}  // namespace

RecordedProcess::RecordedProcess(uint32_t its_pid, model::ImageId its_image, uint32_t sample_bytes,
                                 const SharedMemory<recorder_region>& region,
                                 engine::Engine& engine, recorder_control* its_control,
                                 uint64_t consumed)
    : pid(its_pid),
      image(its_image),
      own_control(its_control),
      runtimes(engine.runtimes().of(its_pid, its_image)),
      code(its_pid, region.inode, engine.source().modules()),
      tables(*region.memory),
      region_(region.memory),
      decoder_(its_image, sample_bytes, std::bind_front(&RecordedProcess::take_findings, this),
               *runtimes),
      consumed_(consumed) {
  if (engine.options().checks_errors) decoder_.expect_errors();
}

bool RecordedProcess::has_records() const {
  return !is_abandoned_ && shared(region_->ring[consumed_ % RING_SLOTS].head).load() != 0;
}

bool RecordedProcess::waits_for_room() const {
  return !is_abandoned_ && shared(region_->awaited_slot).load() >= consumed_ + RING_SLOTS;
}

void RecordedProcess::announce_progress() const {
  ++shared(region_->progress);
  if (shared(region_->sleeping).exchange(0) != 0) wake_all(region_->progress);
}

void RecordedProcess::abandon() {
  is_abandoned_ = true;
  shared(region_->abandoned) = 1;
  announce_progress();
}

uint64_t RecordedProcess::drain(model::Model& model) {
  // A thread waits only when every slot is filled. If one is empty, the program has written there.
  if (waits_for_room() && !has_records()) abandon();
  const uint64_t first = consumed_;
  uint64_t position = first;
  std::array<word_pair, kRecordsAtOnce> records;
  for (size_t count = records.size();
       !is_abandoned_ && count == records.size() && position - first < RING_SLOTS;) {
    for (count = 0; count < records.size(); ++count, ++position) {
      word_pair& slot = region_->ring[position % RING_SLOTS];
      records[count].head = shared(slot.head).load(std::memory_order_acquire);
      if (records[count].head == 0) break;
      records[count].tail = shared(slot.tail).load(std::memory_order_relaxed);
      shared(slot.tail).store(position / RING_SLOTS + 1, std::memory_order_relaxed);
      shared(slot.head).store(0, std::memory_order_relaxed);
    }
    if (count == 0) break;
    consumed_ = position;
    shared(region_->consumed).store(position, std::memory_order_release);
    if ((position - first) % kRecordsBetweenWakes == 0) announce_progress();
    decoder_.apply({records.data(), count}, monotonic_ns(), model);
  }
  if (position != first) announce_progress();
  if (const uint64_t epoch = runtimes->epoch()) shared(region_->runtimes.epoch) = epoch;
  estimated_allocations = static_cast<uint64_t>(decoder_.estimated_allocations());
  const uint64_t lost = shared(region_->lost_events).load();
  if (position != first || lost != 0 || is_abandoned_)
    decoder_.report_losses(std::max<uint64_t>(lost, is_abandoned_ ? 1 : 0), model);
  return position - first;
}

void RecordedProcess::add_findings(std::vector<Finding> findings) {
  const std::lock_guard lock(mutex_);
  if (findings_.size() > kMaxFindings) return;  // it asks, and never sends RECORD_SYNC
  findings_.insert(findings_.end(), std::move_iterator(findings.begin()),
                   std::move_iterator(findings.end()));
  shared(region_->findings) = findings_taken_ + findings_.size();
}

std::vector<Finding> RecordedProcess::take_findings(uint64_t end) {
  const std::lock_guard lock(mutex_);
  std::vector<Finding> taken;
  for (; findings_taken_ < end && !findings_.empty(); ++findings_taken_, findings_.pop_front())
    taken.push_back(std::move(findings_.front()));
  return taken;
}

void RecordedProcess::begin_hooks(uint64_t return_address) {
  const std::lock_guard lock(mutex_);
  hooks_ = {return_address, monotonic_ns()};
}

// The time comes first, so that no free falls between the two sources.
void RecordedProcess::stop_hooks() {
  const std::lock_guard lock(mutex_);
  hooks_.stop_ns = monotonic_ns();
  shared(region_->stop) = 1;
}

engine::RecorderSource::Hooks RecordedProcess::hooks() const {
  const std::lock_guard lock(mutex_);
  return hooks_;
}

void note_pymalloc(engine::Engine& engine, model::ImageId image) {
  engine.pipeline().post([image](engine::Ingest& ingest) {
    ingest.model().annotate(image, [](proto::Process& facts) { facts.set_counts_pymalloc(true); });
  });
}

}  // namespace alloctrace::shm
