#include "sources/shm/attach/injected_session.h"

#include <fcntl.h>

#include "base/clock.h"
#include "os/self.h"
#include "sources/shm/attach/injected_file.h"

namespace alloctrace::shm {
namespace {

using State = engine::InjectedRecorder::State;

// What a block's two trips through a trampoline cost, which the hook cannot time.
constexpr uint64_t kTrampolinesNs = 4;
// Each capture's ring begins far beyond the last one's end.
constexpr unsigned kRingNumberShift = 42;
constexpr uint32_t kRingNumbers = 1 << 20;

}  // namespace

class InjectedSession::Share final : public engine::InjectedRecorder {
 public:
  explicit Share(std::shared_ptr<InjectedSession> session) : session_(std::move(session)) {}
  ~Share() override { want_every_call(false); }

  void begin(model::ImageId image) override { session_->begin(image); }
  uint32_t interval() const override { return session_->interval_; }
  State state() override { return session_->state(); }
  Cost cost() override { return session_->cost(); }

  void want_every_call(bool wanted) override {
    if (is_exact_.exchange(wanted) != wanted) session_->count_exact_shares(wanted ? 1 : -1);
  }

  std::vector<proto::Allocator> take_allocators() override {
    std::vector<proto::Allocator> more = session_->allocators_from(taken_);
    taken_ += more.size();
    return more;
  }

 private:
  const std::shared_ptr<InjectedSession> session_;
  std::atomic<bool> is_exact_ = false;
  std::atomic<size_t> taken_ = 0;
};

std::unique_ptr<engine::InjectedRecorder> InjectedSession::share(
    std::shared_ptr<InjectedSession> session) {
  return std::make_unique<Share>(std::move(session));
}

InjectedSession::InjectedSession(engine::Engine& engine, std::shared_ptr<RecorderServer> server,
                                 HookTarget target, HookInstaller::Recorder recorder,
                                 uint32_t interval)
    : engine_(engine),
      server_(std::move(server)),
      recorder_(std::move(recorder)),
      interval_(interval),
      first_position_(uint64_t{recorder_.ring_number % kRingNumbers + 1} << kRingNumberShift),
      start_ns_(monotonic_ns()),
      start_ticks_(os::read_ticks()),
      target_(std::move(target)) {
  for (word_pair& slot : recorder_.shared.memory->region.ring)
    shared(slot.tail).store(first_position_ / RING_SLOTS, std::memory_order_relaxed);
}

// The process keeps the region mapped, but not its pages.
InjectedSession::~InjectedSession() {
  if (is_current()) {
    target_.memory.write_value(address_of(InjectedFile::get().layout.state) +
                                   offsetof(injected_state, session.sample_bytes),
                               uint32_t{0});
  }
  shared(recorder_.shared.memory->region.stop) = 1;
  if (process_) server_->remove(process_);
  if (is_current()) static_cast<void>(remove_unused_hooks(target_.pid));
  const auto kept = static_cast<off_t>(
      round_up_to_page(offsetof(injected_region, region) + offsetof(recorder_region, ring)));
  fallocate(recorder_.shared.fd.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kept,
            sizeof(injected_region));
}

RuntimeAddress InjectedSession::address_of(int32_t place) const {
  return recorder_.base + InjectedFile::get().offset_of(place);
}

// Another tracer may have taken over while this one was stopped.
bool InjectedSession::is_current() const {
  return target_.memory.read_value<uint32_t>(address_of(InjectedFile::get().layout.state) +
                                             offsetof(injected_state, session.ring_number)) ==
         recorder_.ring_number;
}

State InjectedSession::state() const {
  // In this order, since the image may go between the two readings.
  const bool records = shared(recorder_.shared.memory->region.stop) == 0 && is_current();
  if (!target_.memory.read_value<char>(recorder_.base)) return State::kImageGone;
  return records ? State::kRecording : State::kGaveUp;
}

// Frees must not be left out while allocations are not, so `every_call` comes first.
void InjectedSession::publish_state() const {
  if (!process_ || state() != State::kRecording) return;
  const RuntimeAddress page = address_of(InjectedFile::get().layout.process_page);
  target_.memory.write_value(page + offsetof(process_state, every_call),
                             uint32_t{exact_shares_ != 0});
  target_.memory.write_value(page + offsetof(process_state, state), SESSION_RECORDING);
}

void InjectedSession::count_exact_shares(int change) {
  const std::lock_guard lock(mutex_);
  exact_shares_ += change;
  publish_state();
}

void InjectedSession::begin(model::ImageId image) {
  const std::lock_guard lock(mutex_);
  if (recorder_.has_pymalloc) note_pymalloc(engine_, image);
  if (process_) return;
  injected_region& memory = *recorder_.shared.memory;
  process_ = std::make_shared<RecordedProcess>(
      target_.pid, image, interval_,
      SharedMemory<recorder_region>{
          {}, recorder_.shared.inode, {recorder_.shared.memory, &memory.region}},
      engine_, &memory.control, first_position_);
  process_->begin_hooks(address_of(InjectedFile::get().layout.hook_return).value);
  shared(memory.control.now_ns) = monotonic_ns();
  shared(memory.region.consumed) = first_position_;
  shared(memory.region.abandoned) = 0;
  shared(memory.region.lost_events) = 0;
  server_->add(process_);
  publish_state();
}

std::vector<proto::Allocator> InjectedSession::allocators_from(size_t first) {
  std::unique_lock lock(mutex_);
  const bool has_new_code = process_ && (process_->has_new_code.exchange(false) ||
                                         shared(process_->region().loading) != 0);
  lock.unlock();
  const std::lock_guard allocators_lock(allocators_mutex_);
  std::vector<proto::Allocator>& all = target_.allocators;
  if (has_new_code && state() == State::kRecording)
    std::ranges::move(find_new_allocators(engine_, target_.pid, target_.code),
                      std::back_inserter(all));
  return {all.begin() + static_cast<ptrdiff_t>(first), all.end()};
}

engine::InjectedRecorder::Cost InjectedSession::cost() const {
  const std::lock_guard lock(mutex_);
  if (!process_) return {};
  const double ns_per_tick = static_cast<double>(monotonic_ns() - start_ns_) /
                             static_cast<double>(os::read_ticks() - start_ticks_);
  const int64_t ticks =
      std::clamp<int64_t>(shared(recorder_.shared.memory->region.hook_ticks), 0, INT64_MAX / 1024);
  return {static_cast<uint64_t>(static_cast<double>(ticks) * ns_per_tick) +
              process_->estimated_allocations * kTrampolinesNs,
          process_->waited_ns, process_->consumed() - first_position_};
}

}  // namespace alloctrace::shm
