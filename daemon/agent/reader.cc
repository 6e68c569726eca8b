#include "daemon/agent/reader.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "base/clock.h"
#include "base/task_thread.h"
#include "daemon/kernel/process.h"

namespace alloctrace::agent {
namespace {

constexpr int kPeriodMs = 20;
constexpr size_t kBatchBytes = size_t{1} << 20;
constexpr size_t kMaxQueuedBytes = size_t{512} << 20;

size_t weight_of(const Batch& batch) {
  return sizeof batch + batch.events.bytes() + batch.side_events.size() * sizeof(SideEvent);
}

}  // namespace

Reader::Reader(kernel::Programs& programs, kernel::SideBand& side_band, kernel::EventRing ring)
    : programs_(programs),
      side_band_(side_band),
      ring_(std::move(ring)),
      catalog_(programs),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

Result<std::unique_ptr<Reader>> Reader::start(kernel::Programs& programs,
                                              kernel::SideBand& side_band, uint64_t ring_bytes) {
  auto ring = kernel::EventRing::open(programs.ring_fd(), ring_bytes);
  if (!ring) return fail(ring.error());
  std::unique_ptr<Reader> reader(new Reader(programs, side_band, std::move(*ring)));
  std::vector<int> fds = side_band.fds();
  fds.insert(fds.end(), {programs.ring_fd(), reader->wake_.get()});
  for (const int fd : fds) {
    // By edge: the BPF ring is readable whenever it holds anything, and small batches are dear.
    epoll_event interest{.events = EPOLLIN | EPOLLET};
    if (epoll_ctl(reader->epoll_.get(), EPOLL_CTL_ADD, fd, &interest) != 0) {
      return fail_errno("cannot wait for the kernel's events");
    }
  }
  reader->thread_ = start_quiet_thread("reader", [self = reader.get()] { self->serve(); });
  return reader;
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
  wake();
}

void Reader::scan(uint32_t pid) {
  const std::lock_guard lock(mutex_);
  scans_.push_back(pid);
  wake();
}

void Reader::set_idle(bool idle) {
  idle_ = idle;
  wake();
}

void Reader::serve() {
  std::array<epoll_event, 16> ready{};
  while (!stopping_) {
    const int timeout_ms = !held_back_.empty() ? 0 : idle_ ? -1 : kPeriodMs;
    epoll_wait(epoll_.get(), ready.data(), ready.size(), timeout_ms);
    gather();
    if (idle_) catalog_.release_spare_files();
  }
}

// The side band is read after the BPF ring, so every mapping that an event's stack lies in is at
// hand. A side event is passed on only when no BPF event before it can still be in the ring.
void Reader::gather() {
  std::vector<std::function<void()>> commands;
  std::vector<uint32_t> scans;
  {
    const std::lock_guard lock(mutex_);
    commands.swap(commands_);
    scans.swap(scans_);
  }
  for (const uint32_t pid : scans) scan_now(pid, std::nullopt);

  const uint64_t goal_ns = monotonic_ns();
  for (bool done = false; !done && !stopping_;) {
    kernel::EventRing::Drained drained = ring_.drain(kBatchBytes);
    read_side_band();
    const uint64_t complete_ns = std::max(drained.latest_ns, drained.caught_up ? goal_ns : 0);
    done = complete_ns >= goal_ns;

    Batch batch{std::move(drained.events)};
    std::ranges::stable_sort(held_back_, {}, &SideEvent::time_ns);
    const auto later = std::ranges::upper_bound(held_back_, complete_ns, {}, &SideEvent::time_ns);
    batch.side_events.assign(std::move_iterator(held_back_.begin()), std::move_iterator(later));
    held_back_.erase(held_back_.begin(), later);
    if (done) batch.commands.swap(commands);

    if (batch.events.bytes() != 0 || !batch.side_events.empty() || !batch.commands.empty()) {
      queue(std::move(batch));
    } else if (!done) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));  // a writer was preempted
    }
  }
}

void Reader::read_side_band() {
  std::vector<kernel::SideBandRecord> records;
  side_band_.drain(records);
  std::ranges::stable_sort(records, {}, &kernel::SideBandRecord::time_ns);
  for (kernel::SideBandRecord& record : records) {
    const auto* renamed = std::get_if<kernel::Renamed>(&record.what);
    const auto* forked = std::get_if<kernel::Forked>(&record.what);
    if ((renamed && renamed->by_exec) || (forked && forked->parent_pid != record.pid)) {
      catalog_.restart_process(record.pid);
    }
    std::visit(
        [&]<class What>(What& what) {
          if constexpr (std::is_same_v<What, kernel::MappedCode>) {
            held_back_.push_back({record.time_ns, record.pid, record.thread,
                                  catalog_.resolve(record.pid, what, record.time_ns)});
          } else {
            held_back_.push_back({record.time_ns, record.pid, record.thread, what});
          }
        },
        record.what);
    if (std::holds_alternative<kernel::RecordsLost>(record.what)) {
      for (const pid_t pid : programs_.watched_pids()) {
        scan_now(static_cast<uint32_t>(pid), record.time_ns);
      }
    }
  }
}

// After a loss, what is mapped now is also the best guess at what was mapped during it.
void Reader::scan_now(uint32_t pid, std::optional<uint64_t> backdated_ns) {
  const uint64_t time_ns = monotonic_ns();
  const auto process = static_cast<pid_t>(pid);
  for (const pid_t thread : kernel::list_threads(process)) {
    held_back_.push_back({time_ns, pid, static_cast<uint32_t>(thread), kernel::Forked{pid}});
  }
  const auto mappings = kernel::read_mapped_code(process);
  if (!mappings) return;
  for (const kernel::MappedCode& found : *mappings) {
    const model::CodeMapping mapping = catalog_.resolve(pid, found, time_ns);
    if (backdated_ns) held_back_.push_back({*backdated_ns, pid, pid, mapping});
    held_back_.push_back({time_ns, pid, pid, mapping});
  }
}

void Reader::queue(Batch batch) {
  std::unique_lock lock(mutex_);
  queue_changed_.wait(lock, [this] { return stopping_ || queued_bytes_ < kMaxQueuedBytes; });
  queued_bytes_ += weight_of(batch);
  batches_.push_back(std::move(batch));
  queue_changed_.notify_all();
}

std::optional<Batch> Reader::take() {
  std::unique_lock lock(mutex_);
  queue_changed_.wait(lock, [this] { return stopping_ || !batches_.empty(); });
  if (stopping_) return std::nullopt;
  Batch batch = std::move(batches_.front());
  batches_.pop_front();
  queued_bytes_ -= weight_of(batch);
  queue_changed_.notify_all();
  return batch;
}

}  // namespace alloctrace::agent
