#include "sources/ebpf/reader.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "base/clock.h"
#include "base/task_thread.h"
#include "engine/text_copies.h"
#include "os/process.h"

namespace alloctrace::ebpf {
namespace {

constexpr int kForegroundPeriodMs = 20;
constexpr int kBackgroundPeriodMs = 500;
constexpr int kQuietPeriodMs = 2000;
constexpr uint64_t kQuietAfterNs = 2'000'000'000;
constexpr int kRescansAtOnce = 20;
constexpr int kBackgroundNapMs = 4;
constexpr int kRoutineNapMs = 25;
constexpr uint64_t kRoutineGapNs = 50'000'000;
constexpr uint64_t kRoutineBytes = uint64_t{256} << 10;
constexpr size_t kMaxQueuedBytes = size_t{512} << 20;
constexpr size_t kMaxQueuedBytesInBackground = size_t{32} << 20;

size_t weight_of(const engine::Batch& batch) {
  return sizeof batch + batch.events.bytes() + batch.task_events.size() * sizeof(engine::TaskEvent);
}

}  // namespace

Reader::Reader(Programs& programs, PerfRings& perf_rings, PageFaultHook& page_faults,
               EventRing ring)
    : programs_(programs),
      perf_rings_(perf_rings),
      page_faults_(page_faults),
      ring_(std::move(ring)),
      modules_(programs),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      mount_table_(open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC)) {}

Result<std::unique_ptr<Reader>> Reader::start(Programs& programs, PerfRings& perf_rings,
                                              PageFaultHook& page_faults, uint64_t ring_bytes) {
  auto ring = EventRing::open(programs.ring_fd(), ring_bytes);
  if (!ring) return fail(ring.error());
  std::unique_ptr<Reader> reader(new Reader(programs, perf_rings, page_faults, std::move(*ring)));
  std::vector<int> fds = perf_rings.fds();
  fds.insert(fds.end(), {programs.ring_fd(), reader->wake_.get()});
  if (const Status listening = reader->listen_to(fds); !listening) return fail(listening.error());
  // Without this, a device is only released a second later.
  epoll_event mounts_changed{.events = EPOLLPRI | EPOLLET};
  epoll_ctl(reader->epoll_.get(), EPOLL_CTL_ADD, reader->mount_table_.get(), &mounts_changed);
  reader->thread_ = start_quiet_thread("reader", [self = reader.get()] { self->serve(); });
  return reader;
}

Status Reader::listen_to(const std::vector<int>& fds) const {
  for (const int fd : fds) {
    // By edge: the BPF ring is readable whenever it holds anything, and small batches are
    // expensive.
    epoll_event interest{.events = EPOLLIN | EPOLLET};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &interest) != 0 && errno != EEXIST) {
      return fail_errno("cannot wait for the kernel's events");
    }
  }
  return {};
}

Reader::~Reader() { stop(); }

void Reader::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  queue_changed_.notify_all();
  wake();
  if (thread_.joinable()) thread_.join();
}

void Reader::wake() const { eventfd_write(wake_.get(), 1); }

void Reader::post(std::function<void()> command) {
  const std::lock_guard lock(mutex_);
  commands_.push_back(std::move(command));
  ++commands_posted_;
  wake();
}

void Reader::fence() {
  std::unique_lock lock(mutex_);
  queue_changed_.wait(
      lock, [this, posted = commands_posted_] { return stopping_ || commands_queued_ >= posted; });
}

void Reader::scan(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  scans_.push_back(pid);
  wake();
}

void Reader::forget(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  forgotten_.push_back(pid);
}

void Reader::set_pace(Pace pace) {
  pace_ = pace;
  wake();
}

// A wake-up costs more than the work that follows it. An exec comes with a dozen more records, so
// in the background a nap follows the first; a longer one while known programs start and end in
// quick succession. Only a command cuts it short.
void Reader::await_work() {
  const auto wait = [this](int timeout_ms) {
    std::array<epoll_event, 16> ready{};
    const int count = epoll_wait(epoll_.get(), ready.data(), ready.size(), timeout_ms);
    // An unmounted file system is not shut down until its last file is closed.
    if (std::ranges::any_of(
            ready, [](const epoll_event& event) { return (event.events & EPOLLPRI) != 0; })) {
      modules_.release_removable_spares();
    }
    return count > 0;
  };
  const Pace pace = pace_;
  int period_ms = pace == Pace::kIdle ? -1 : kForegroundPeriodMs;
  // New code is what needs unwind tables, and BPF copies stacks until it has them.
  if (pace == Pace::kBackground)
    period_ms = monotonic_ns() < new_code_ns_ + kQuietAfterNs || modules_.has_removable_spares()
                    ? kBackgroundPeriodMs
                    : kQuietPeriodMs;
  const bool has_work = !held_back_.empty() || !to_rescan_.empty();
  const bool routine = monotonic_ns() < routine_until_ns_;
  // What is held back is only a moment newer than the last batch, and more is on its way.
  const bool woken = (has_work && routine && to_rescan_.empty()) || wait(has_work ? 0 : period_ms);
  if (woken && pace == Pace::kBackground) {
    pollfd command{wake_.get(), POLLIN, 0};
    poll(&command, 1, monotonic_ns() < routine_until_ns_ ? kRoutineNapMs : kBackgroundNapMs);
    // These tell of what is about to be gathered anyway.
    wait(0);
  }
  eventfd_t wakes = 0;
  eventfd_read(wake_.get(), &wakes);
}

void Reader::serve() {
  while (!stopping_) {
    await_work();
    const uint64_t files_before = files_opened();
    const uint64_t bytes_before = bytes_passed_;
    gather();
    const uint64_t now_ns = monotonic_ns();
    const bool new_code = files_opened() != files_before;
    if (new_code) new_code_ns_ = now_ns;
    const bool routine =
        pace_ == Pace::kBackground && !new_code && bytes_passed_ - bytes_before < kRoutineBytes;
    routine_until_ns_ = routine ? now_ns + kRoutineGapNs : 0;
    if (pace_ == Pace::kIdle) modules_.release_all_spare_files();
    modules_.release_spare_files(now_ns);
  }
}

void Reader::set_followed(uint32_t pid, bool followed) {
  if (!filtering_) return;
  if (pid >= followed_.size()) followed_.resize(pid + 1);
  followed_[pid] = followed;
}

// BPF's own list is no help with a process that has already ended, but it settles the case of a
// child whose records have overtaken its fork on another CPU.
bool Reader::concerns_us(const PerfRecord& record) {
  if (!filtering_ || std::holds_alternative<RecordsLost>(record.what)) return true;
  const auto* forked = std::get_if<Forked>(&record.what);
  if (forked && forked->parent_pid != record.pid)
    set_followed(record.pid, is_followed(forked->parent_pid));
  if (!is_followed(record.pid) && programs_.find_process(static_cast<pid_t>(record.pid)))
    set_followed(record.pid, true);
  return is_followed(record.pid);
}

// The perf rings are read after the BPF ring, so every mapping that an event's stack lies in is at
// hand. A task event is passed on only when no BPF event before it can still be in the ring.
void Reader::gather() {
  std::vector<std::function<void()>> commands;
  std::vector<uint32_t> scans;
  {
    const std::lock_guard lock(mutex_);
    commands.swap(commands_);
    scans.swap(scans_);
    for (const uint32_t pid : std::exchange(forgotten_, {})) set_followed(pid, false);
  }
  for (const uint32_t pid : scans) scan_now(pid, std::nullopt);

  const uint64_t goal_ns = monotonic_ns();
  for (bool done = false; !done && !stopping_;) {
    EventRing::Drained drained = ring_.drain(engine::kBatchBytes);
    drain_perf_rings();
    const uint64_t complete_ns = std::max(drained.latest_ns, drained.caught_up ? goal_ns : 0);
    done = complete_ns >= goal_ns;

    engine::Batch batch{std::move(drained.events)};
    std::ranges::stable_sort(held_back_, {}, &engine::TaskEvent::time_ns);
    const auto later =
        std::ranges::upper_bound(held_back_, complete_ns, {}, &engine::TaskEvent::time_ns);
    batch.task_events.assign(std::move_iterator(held_back_.begin()), std::move_iterator(later));
    held_back_.erase(held_back_.begin(), later);
    if (done) batch.commands.swap(commands);

    if (batch.events.bytes() != 0 || !batch.task_events.empty() || !batch.commands.empty()) {
      queue(std::move(batch));
    } else if (!done) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));  // a writer was preempted
    }
  }
}

// Returns a loss if a CPU has been running without our events. How much was missed is unknown.
std::optional<PerfRecord> Reader::follow_new_cpus() {
  const uint64_t since_ns = std::exchange(cpus_checked_ns_, monotonic_ns());
  const auto cpus = perf_rings_.cpus().newly_online();
  if (cpus && cpus->empty()) return std::nullopt;
  for (const int cpu : cpus.value_or(std::vector<int>())) {
    const bool followed = perf_rings_.follow_cpu(cpu, programs_.processes()) &&
                          page_faults_.follow_cpu(cpu) && listen_to(perf_rings_.fds());
    if (!followed) perf_rings_.cpus().retry_later(cpu);
  }
  return PerfRecord{since_ns, 0, 0, RecordsLost{.count = 1, .page_faults = 1}};
}

model::CodeMapping Reader::resolve(uint32_t pid, const os::MappedCode& found, uint64_t time_ns) {
  model::CodeMapping mapping = modules_.resolve(pid, found, time_ns);
  if (engine::may_hold_text_copy(found, mapping.code))
    mapping.origin = model::CodeOrigin::kPerhapsCopy;
  return mapping;
}

void Reader::drain_perf_rings() {
  std::vector<PerfRecord> records;
  if (auto missed = follow_new_cpus()) records.push_back(*std::move(missed));
  perf_rings_.drain(records);
  std::ranges::stable_sort(records, {}, &PerfRecord::time_ns);
  for (PerfRecord& record : records) {
    if (!concerns_us(record)) continue;
    const auto* renamed = std::get_if<Renamed>(&record.what);
    const auto* forked = std::get_if<Forked>(&record.what);
    if ((renamed && renamed->by_exec) || (forked && forked->parent_pid != record.pid)) {
      modules_.restart_process(record.pid);
    }
    std::visit(
        [&]<class What>(What& what) {
          if constexpr (std::is_same_v<What, os::MappedCode>) {
            held_back_.push_back({record.time_ns, record.pid, record.thread,
                                  resolve(record.pid, what, record.time_ns)});
          } else {
            held_back_.push_back({record.time_ns, record.pid, record.thread, what});
          }
        },
        record.what);
    if (std::holds_alternative<RecordsLost>(record.what)) {
      for (const traced_process& process : programs_.processes())
        to_rescan_.emplace(process.pid, record.time_ns);
    }
  }
  // A few at a time: the rings must not overflow again meanwhile.
  for (int i = 0; i < kRescansAtOnce && !to_rescan_.empty(); ++i) {
    const auto next = to_rescan_.extract(to_rescan_.begin());
    scan_now(next.key(), next.mapped());
  }
}

// After a loss, what is mapped now is also the best guess at what was mapped during it.
void Reader::scan_now(uint32_t pid, std::optional<uint64_t> backdated_ns) {
  const uint64_t time_ns = monotonic_ns();
  const auto process = static_cast<pid_t>(pid);
  set_followed(pid, true);
  for (const pid_t thread : os::list_threads(process)) {
    held_back_.push_back({time_ns, pid, static_cast<uint32_t>(thread), Forked{pid}});
  }
  const auto mappings = os::read_mapped_code(process);
  if (!mappings) return;
  const auto add = [&](const model::CodeMapping& mapping) {
    if (backdated_ns) held_back_.push_back({*backdated_ns, pid, pid, mapping});
    held_back_.push_back({time_ns, pid, pid, mapping});
  };
  engine::TextCopyFinder copies(pid, modules_, time_ns);
  for (const os::MappedCode& found : *mappings) {
    const model::CodeMapping mapping = resolve(pid, found, time_ns);
    add(mapping);
    for (const model::CodeMapping& copy : copies.find_in(found, mapping.code)) add(copy);
  }
}

void Reader::queue(engine::Batch batch) {
  std::unique_lock lock(mutex_);
  queue_changed_.wait(lock, [this] {
    return stopping_ || queued_bytes_ < (pace_ == Pace::kForeground ? kMaxQueuedBytes
                                                                    : kMaxQueuedBytesInBackground);
  });
  queued_bytes_ += weight_of(batch);
  bytes_passed_ += weight_of(batch);
  commands_queued_ += batch.commands.size();
  batches_.push_back(std::move(batch));
  lock.unlock();
  queue_changed_.notify_all();
}

std::optional<engine::Batch> Reader::take() {
  std::unique_lock lock(mutex_);
  queue_changed_.wait(lock, [this] { return stopping_ || !batches_.empty(); });
  if (stopping_) return std::nullopt;
  engine::Batch batch = std::move(batches_.front());
  batches_.pop_front();
  queued_bytes_ -= weight_of(batch);
  queue_changed_.notify_all();
  return batch;
}

}  // namespace alloctrace::ebpf
