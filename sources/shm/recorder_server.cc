#include "sources/shm/recorder_server.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <set>

#include "base/clock.h"
#include "engine/pipeline.h"
#include "os/cgroups.h"
#include "os/process.h"
#include "os/self.h"

namespace alloctrace::shm {
namespace {

using namespace std::chrono_literals;

constexpr int kTickMs = 2;
constexpr int kQuietTickMs = 10;
constexpr uint64_t kQuietAfterNs = 200'000'000;
constexpr uint64_t kScanIntervalNs = 20'000'000;  // while the loader is at work
constexpr uint64_t kLingerNs = 20'000;            // one question is soon followed by the next
constexpr uint64_t kConfinedLingerNs = 50'000'000;
constexpr uint64_t kBacklogRecords = RING_SLOTS / 8;

void ring_doorbell(recorder_control& control) {
  ++shared(control.doorbell);
  wake_all(control.doorbell);
}

}  // namespace

RecorderServer::RecorderServer(std::optional<RecorderSocket> socket,
                               SharedMemory<recorder_control> control, engine::Engine& engine,
                               ProcessTracker& tracker, uint32_t sample_bytes)
    : socket_(std::move(socket)),
      control_(std::move(control)),
      engine_(engine),
      tracker_(tracker),
      sample_bytes_(sample_bytes),
      questions_(engine, tracker, [memory = control_.memory] { ring_doorbell(*memory); }),
      processes_(std::make_shared<Processes>()),
      stop_(eventfd(0, EFD_CLOEXEC)) {}

Result<std::unique_ptr<RecorderServer>> RecorderServer::start(std::optional<RecorderSocket> socket,
                                                              engine::Engine& engine,
                                                              ProcessTracker& tracker,
                                                              uint32_t sample_bytes) {
  auto control = create_shared<recorder_control>();
  if (!control) return fail(control.error());
  control->memory->now_ns = monotonic_ns();
  std::unique_ptr<RecorderServer> server(
      new RecorderServer(std::move(socket), std::move(*control), engine, tracker, sample_bytes));
  if (!server->stop_) return fail_errno("cannot start the recorders' server");
  RecorderServer* self = server.get();
  engine.pipeline().post([self](engine::Ingest& ingest) { ingest.set_recorders(self); });
  if (self->socket_) {
    self->threads_.push_back(start_quiet_thread("recorders", [self, &open = *self->socket_] {
      while (const auto caller = open.await_caller(self->stop_.get())) self->admit(open, *caller);
    }));
  }
  self->threads_.push_back(start_quiet_thread("questions", [self] { self->serve_questions(); }));
  self->threads_.push_back(start_quiet_thread("heartbeat", [self] { self->keep_time(); }));
  return server;
}

RecorderServer::~RecorderServer() {
  recorder_control& control = *control_.memory;
  is_stopping_ = true;
  eventfd_write(stop_.get(), 1);
  ring_doorbell(control);
  for (std::thread& thread : threads_) thread.join();
  engine_.pipeline().call([](engine::Ingest& ingest) { ingest.set_recorders(nullptr); });
  shared(control.stalled_at_ns) = shared(control.now_ns).load();
  for (const auto& [image, process] : *processes_) process->announce_progress();
}

bool RecorderServer::awaits_children() const {
  return static_cast<int32_t>(shared(control_.memory->forks_pending).load()) > 0;
}

std::shared_ptr<const RecorderServer::Processes> RecorderServer::processes() const {
  const std::lock_guard lock(mutex_);
  return processes_;
}

void RecorderServer::change_processes(const std::function<void(Processes&)>& change) {
  const std::lock_guard lock(mutex_);
  auto changed = std::make_shared<Processes>(*processes_);
  change(*changed);
  processes_ = std::move(changed);
}

// Whoever gets no welcome is listed as not covered, or tells so itself.
void RecorderServer::admit(const RecorderSocket& socket, const RecorderSocket::Caller& caller) {
  auto region = create_shared<recorder_region>();
  if (!region) return;
  const auto image = caller.forked_from == 0
                         ? tracker_.image_after_exec(caller.pid)
                         : tracker_.image_after_fork(caller.pid, caller.forked_from);
  if (!image || processes()->contains(*image)) return;
  region->memory->image = *image;
  region->memory->sample_bytes = sample_bytes_;
  region->memory->awaits_new_code =
      engine_.options().scans_leaks && engine_.options().bpf_problem.empty() ? 1 : 0;
  region->memory->leaves_pymalloc = engine_.options().scans_leaks ? 1 : 0;
  region->memory->checks_errors = engine_.options().checks_errors ? 1 : 0;
  region->memory->initial_sp = os::read_initial_stack_pointer(caller.pid);
  const auto process =
      std::make_shared<RecordedProcess>(caller.pid, *image, sample_bytes_, *region, engine_);
  const pid_t parent_pid = os::read_status(caller.pid).value_or(os::ProcessStatus()).parent_pid;
  change_processes([&](Processes& all) {
    const auto parent = all.find(caller.forked_from);
    if (parent != all.end() && parent->second->pid == static_cast<uint32_t>(parent_pid))
      process->parent = parent->second;
    all.emplace(*image, process);
  });
  engine_.pipeline().post([process](engine::Ingest&) { process->is_in_model = true; });
  socket.welcome(caller, control_.fd.get(), region->fd.get());
}

void RecorderServer::add(const std::shared_ptr<RecordedProcess>& process) {
  process->is_in_model = process->has_started = true;
  shared(process->own_control->tracer_sleeps) = 1;
  change_processes([&](Processes& all) { all[process->image] = process; });
  ring_doorbell(*control_.memory);
}

void RecorderServer::remove(const std::shared_ptr<RecordedProcess>& process) {
  engine_.pipeline().call([&](engine::Ingest& ingest) {
    const auto all = processes();
    if (all->contains(process->image) && all->at(process->image) == process)
      finish(ingest.model(), process->image);
  });
  process->abandon();
}

void RecorderServer::request_drain() {
  if (!is_drain_requested_.exchange(true)) engine_.source().post([] {});
}

void RecorderServer::drain(model::Model& model) {
  is_drain_requested_ = false;
  bool has_backlog = false;
  const auto all = processes();
  for (const auto& [image, process] : *all) {
    if (process->is_in_model || model.pid_of(image))
      has_backlog |= process->drain(model) > kBacklogRecords || process->waits_for_room();
  }
  if (has_backlog) request_drain();
  const uint32_t lost = shared(control_.memory->lost_processes);
  proto::Losses losses;
  losses.set_processes(lost - std::min(lost, reported_lost_processes_));
  reported_lost_processes_ = std::max(lost, reported_lost_processes_);
  model.record_losses(losses);
}

// A child that shares its parent's memory may outlive the image, and must not wait for room.
void RecorderServer::finish(model::Model& model, model::ImageId image) {
  const auto all = processes();
  const auto found = all->find(image);
  if (found == all->end()) return;
  found->second->drain(model);
  found->second->abandon();
  change_processes([&](Processes& changed) { changed.erase(image); });
}

std::optional<engine::RecorderSource::Hooks> RecorderServer::hooks_in(model::ImageId image) const {
  const auto all = processes();
  const auto found = all->find(image);
  return found == all->end() ? std::nullopt : std::optional(found->second->hooks());
}

// Any process of the run may have written the PID, which is in the child's own namespace.
bool RecorderServer::serve_unconnected(pid_t own_pid, const std::function<void()>& done) {
  const auto all = processes();
  std::set<pid_t> connected;
  for (const auto& [image, process] : *all) connected.insert(static_cast<pid_t>(process->pid));
  const auto serve = [&](pid_t pid) {
    const auto status = os::read_status(pid);
    if (connected.contains(pid) || !status || status->namespace_pid != own_pid) return false;
    CodeMap code(static_cast<uint32_t>(pid), control_.inode, engine_.source().modules());
    const auto image = code.scan().empty() ? std::nullopt : tracker_.image_after_fork(pid, 0);
    if (image) questions_.serve_unconnected(pid, *image, code, done);
    return image.has_value();
  };
  return serve(own_pid) || std::ranges::any_of(connected, [&](pid_t parent) {
           return std::ranges::any_of(os::list_children(parent), serve);
         });
}

void RecorderServer::find_unconnected() {
  for (size_t i = 0; i < in_hand_->size(); ++i) {
    if ((*in_hand_)[i]) continue;
    const uint32_t pid = shared(control_.memory->unconnected[i]);
    if (pid == 0) continue;
    (*in_hand_)[i] = true;
    const auto done = [control = control_.memory, in_hand = in_hand_, i] {
      shared(control->unconnected[i]) = 0;
      (*in_hand)[i] = false;
      wake_all(control->unconnected[i]);
      ring_doorbell(*control);
    };
    if (serve_unconnected(static_cast<pid_t>(pid), done)) continue;
    ++shared(control_.memory->lost_processes);
    done();
  }
}

void RecorderServer::serve_questions() {
  recorder_control& control = *control_.memory;
  const bool may_spin = os::count_usable_cpus() > 1;
  uint64_t asked_ns = 0;
  uint64_t confined_asked_ns = 0;
  while (!is_stopping_) {
    std::vector<Watched> doorbells{{&control.doorbell, shared(control.doorbell)}};
    const auto has_rung = [&] {
      return std::ranges::any_of(doorbells,
                                 [](auto& one) { return shared(*one.word) != one.seen; });
    };
    bool must_poll = false;
    const auto all = processes();
    for (const auto& [image, process] : *all) {
      recorder_region& region = process->region();
      // The heartbeat rings for any that do not fit.
      if (recorder_control* own = process->own_control; own && doorbells.size() < kMostWatched)
        doorbells.push_back({&own->doorbell, shared(own->doorbell)});
      if (process->waits_for_room()) request_drain();
      const bool asks = shared(region.asking) != 0 && shared(region.asking).exchange(0) != 0;
      if (asks || process->has_open_questions) questions_.serve(process);
      if (asks) (shared(region.confined) != 0 ? confined_asked_ns : asked_ns) = monotonic_ns();
      if (shared(region.loading) != 0 && process->has_started &&
          monotonic_ns() > process->code.scanned_ns() +
                               std::max(kScanIntervalNs, 10 * process->code.scan_took_ns())) {
        questions_.scan(*process);
      }
      must_poll = must_poll || process->has_open_questions;
    }
    find_unconnected();
    while (may_spin && !must_poll && !has_rung() && monotonic_ns() < asked_ns + kLingerNs) {
    }
    if (has_rung()) continue;
    must_poll = must_poll || monotonic_ns() < confined_asked_ns + kConfinedLingerNs;
    shared(control.tracer_sleeps) = 1;
    await_change(doorbells, must_poll ? 200us : 100ms);
    shared(control.tracer_sleeps) = 0;
  }
}

// It does nothing that can block, since its silence makes the processes give up.
void RecorderServer::keep_time() {
  recorder_control& control = *control_.memory;
  pollfd stop{stop_.get(), POLLIN, 0};
  for (uint64_t now_ns = 0, busy_ns = 0;
       poll(&stop, 1, now_ns > busy_ns + kQuietAfterNs ? kQuietTickMs : kTickMs) <= 0;) {
    const uint64_t before_ns = std::exchange(now_ns, monotonic_ns());
    shared(control.now_ns) = now_ns;
    bool has_records = false;
    bool is_asked = false;
    const auto all = processes();
    for (const auto& [image, process] : *all) {
      recorder_region& region = process->region();
      if (process->own_control != nullptr) shared(process->own_control->now_ns) = now_ns;
      const bool waits = process->waits_for_room();
      if (waits && before_ns != 0) process->waited_ns += now_ns - before_ns;
      has_records = has_records || waits || process->has_records();
      is_asked = is_asked || shared(region.asking) != 0 || shared(region.loading) != 0;
    }
    if (has_records) request_drain();
    if (is_asked) ring_doorbell(control);
    if (has_records || is_asked) busy_ns = now_ns;
  }
}

}  // namespace alloctrace::shm
