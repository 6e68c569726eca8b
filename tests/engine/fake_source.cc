#include "tests/engine/fake_source.h"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/clock.h"
#include "os/process.h"

namespace alloctrace::testing {

class FakeSource::FakeProbeSet final : public engine::ProbeSet {
 public:
  explicit FakeProbeSet(FakeSource& source) : source_(source) {}

  Result<std::vector<UniqueFd>> open(pid_t pid, engine::InheritMode inherit) const override {
    std::vector<UniqueFd> events;
    events.push_back(source_.open_event(pid, inherit == engine::InheritMode::kThreadsAndChildren));
    return events;
  }
  size_t steps() const override { return 1; }
  std::vector<UniqueFd> open_step(size_t, std::span<const pid_t> threads) const override {
    std::vector<UniqueFd> events;
    for (const pid_t thread : threads) events.push_back(source_.open_event(thread, false));
    return events;
  }
  bool children_need_own_events() const override { return false; }

 private:
  FakeSource& source_;
};

std::unique_ptr<engine::Engine> FakeSource::make_engine(FakeSource*& source,
                                                        const engine::EngineOptions& options) {
  return engine::Engine::create(options,
                                [&]() -> Result<std::unique_ptr<engine::EventSource>> {
                                  auto made = std::make_unique<FakeSource>();
                                  source = made.get();
                                  return made;
                                })
      .value();
}

void FakeSource::queue(engine::Batch batch) {
  const std::lock_guard lock(mutex_);
  batches_.push_back(std::move(batch));
  changed_.notify_all();
}

std::optional<engine::Batch> FakeSource::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return stopped_ || !batches_.empty(); });
  if (stopped_) return std::nullopt;
  engine::Batch batch = std::move(batches_.front());
  batches_.pop_front();
  return batch;
}

void FakeSource::stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  changed_.notify_all();
}

void FakeSource::send_bytes(pid_t pid, event_header& header, size_t bytes) {
  header.time_ns = monotonic_ns();
  header.image = find_process(pid).value().image;
  header.pid = header.thread = static_cast<uint32_t>(pid);
  engine::Batch batch;
  batch.events.words.resize(engine::words_in_record(static_cast<uint32_t>(bytes)));
  batch.events.words[0] = bytes;
  std::memcpy(&batch.events.words[1], &header, bytes);
  queue(std::move(batch));
}

void FakeSource::fork(pid_t parent, pid_t child) {
  const traced_process origin = find_process(parent).value();
  const auto pid = static_cast<uint32_t>(child);
  static_cast<void>(watch({pid, 1, origin.settings}));
  std::unique_lock lock(mutex_);
  for (OpenEvent& event : events_) {
    if (event.inherited && std::ranges::count(event.processes, parent) != 0)
      event.processes.push_back(child);
  }
  lock.unlock();
  queue({.task_events = {{monotonic_ns(), pid, pid, engine::Forked{origin.pid}}}});
  send(child, process_event{.header = {.type = EVENT_STARTED}, .origin_image = origin.image});
}

// The process is a real one, and so is its code.
Result<engine::Subscription> FakeSource::follow(pid_t pid, engine::InheritMode) {
  const auto process = static_cast<uint32_t>(pid);
  const uint64_t now_ns = monotonic_ns();
  engine::Batch batch{.task_events = {{now_ns, process, process, engine::Forked{process}}}};
  for (const os::MappedCode& mapping : os::read_maps(pid).value_or(os::ProcessMaps()).code)
    batch.task_events.push_back(
        {now_ns, process, process, modules_.resolve(process, mapping, now_ns)});
  queue(std::move(batch));
  return nullptr;
}

Result<uint32_t> FakeSource::watch(const watch_request& request) {
  const std::lock_guard lock(mutex_);
  const auto pid = static_cast<pid_t>(request.pid);
  if (!processes_.contains(pid) && request.may_start == 0) return 0;
  if (!processes_.contains(pid)) processes_[pid] = {.image = ++last_image_, .pid = request.pid};
  processes_[pid].settings = request.settings;
  return processes_[pid].image;
}

void FakeSource::unwatch(pid_t pid) {
  const std::lock_guard lock(mutex_);
  processes_.erase(pid);
}

std::optional<traced_process> FakeSource::find_process(pid_t pid) const {
  const std::lock_guard lock(mutex_);
  return processes_.contains(pid) ? std::optional(processes_.at(pid)) : std::nullopt;
}

std::vector<traced_process> FakeSource::processes() const {
  const std::lock_guard lock(mutex_);
  std::vector<traced_process> all;
  all.reserve(processes_.size());
  for (const auto& [pid, process] : processes_) all.push_back(process);
  return all;
}

void FakeSource::add_hits(pid_t pid, uint64_t hits) {
  const std::lock_guard lock(mutex_);
  processes_.at(pid).hits += hits;
}

Result<std::unique_ptr<engine::ProbeSet>> FakeSource::define_probes(
    const engine::MappedModule&, std::span<const engine::Probe>) {
  return std::make_unique<FakeProbeSet>(*this);
}

UniqueFd FakeSource::open_event(pid_t pid, bool inherited) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  const std::lock_guard lock(mutex_);
  events_.push_back({{pid}, inherited, UniqueFd(ends[0])});
  return UniqueFd(ends[1]);
}

bool FakeSource::has_probes(pid_t pid) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(events_, [pid](const OpenEvent& event) {
    pollfd closed{event.reading_end.get(), POLLIN, 0};
    return std::ranges::count(event.processes, pid) != 0 && poll(&closed, 1, 0) == 0;
  });
}

Result<engine::Subscription> FakeSource::on_alarm(
    std::function<void(const event_header&)> handler) {
  alarm_handler_ = std::move(handler);
  return nullptr;
}

void FakeSource::raise_alarm(pid_t pid) {
  const traced_process process = find_process(pid).value();
  alarm_handler_({.time_ns = monotonic_ns(), .image = process.image, .pid = process.pid});
}

Result<engine::Subscription> FakeSource::on_hold(engine::HoldHandler handler) {
  hold_handler_ = std::move(handler);
  return nullptr;
}

void FakeSource::hold(const hold_request& request) {
  hold_handler_.protect(request, true);
  hold_handler_.finish(request, [] { return true; });
}

void FakeSource::mark_process(pid_t pid, uint32_t probe_marks) {
  const std::lock_guard lock(mutex_);
  marks_[pid] = probe_marks;
}

uint32_t FakeSource::marks(pid_t pid) const {
  const std::lock_guard lock(mutex_);
  return marks_.contains(pid) ? marks_.at(pid) : 0;
}

}  // namespace alloctrace::testing
