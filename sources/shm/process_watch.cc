#include "sources/shm/process_watch.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "engine/pipeline.h"
#include "engine/process_facts.h"
#include "os/process.h"
#include "proto/outside_heap.h"

namespace alloctrace::shm {
namespace {

constexpr uint64_t kLatestAnnouncementNs = 10'000'000'000;
constexpr uint64_t kReadingMs = 100;
constexpr uint64_t kNsBetweenReadings = 5'000'000;  // one takes about 20 microseconds
constexpr uint64_t kLongestExitNs = 1'000'000'000;

const char* why_silent(program_kind kind) {
  switch (kind) {
    case PROGRAM_STATIC:
      return "it is statically linked, so only probes can see it, which need root";
    case PROGRAM_FOREIGN: return "it is a 32-bit program, or for another processor";
    case PROGRAM_WITHOUT_LIBRARY: return "it could not read liballoctrace.so where it was started";
    case PROGRAM_CONFINED: return "it was started under a seccomp filter";
    default:
      return "the recorder did not start in it, as happens with setuid, another network namespace "
             "or a tight resource limit";
  }
}

event_header header_of(pid_t pid, model::ImageId image, uint64_t time_ns, uint8_t flags) {
  const auto id = static_cast<uint32_t>(pid);
  return {.time_ns = time_ns, .image = image, .pid = id, .thread = id, .flags = flags};
}

process_event start_of(pid_t pid, const os::ProcessStatus& status, uint64_t time_ns) {
  process_event start{.header = header_of(pid, 0, time_ns, 0),
                      .parent_pid = static_cast<uint32_t>(status.parent_pid),
                      .namespace_pid = static_cast<uint32_t>(status.namespace_pid)};
  status.name.copy(start.name, sizeof start.name - 1);
  return start;
}

}  // namespace

ProcessWatch::ProcessWatch(engine::Engine& engine, UnprivilegedSource& source)
    : engine_(engine),
      source_(source),
      ends_(epoll_create1(EPOLL_CLOEXEC)),
      stop_(eventfd(0, EFD_CLOEXEC)) {}

Result<std::unique_ptr<ProcessWatch>> ProcessWatch::start(engine::Engine& engine,
                                                          UnprivilegedSource& source) {
  std::unique_ptr<ProcessWatch> watch(new ProcessWatch(engine, source));
  epoll_event stop{.events = EPOLLIN};
  if (epoll_ctl(watch->ends_.get(), EPOLL_CTL_ADD, watch->stop_.get(), &stop) != 0)
    return fail_errno("cannot wait for processes to end");
  watch->thread_ = start_quiet_thread("exits", [self = watch.get()] { self->await_ends(); });
  return watch;
}

ProcessWatch::~ProcessWatch() {
  eventfd_write(stop_.get(), 1);
  if (thread_.joinable()) thread_.join();
}

void ProcessWatch::await_ends() {
  uint64_t next_reading_ns = 0;
  for (epoll_event ready{};;) {
    if (monotonic_ns() >= next_reading_ns) {
      const std::lock_guard lock(mutex_);
      for (auto& [pid, process] : processes_) read_memory(pid, process);
      next_reading_ns =
          monotonic_ns() + std::max(kReadingMs * 1'000'000, processes_.size() * kNsBetweenReadings);
    }
    if (epoll_wait(ends_.get(), &ready, 1, kReadingMs) != 1) continue;
    const auto pid = static_cast<pid_t>(ready.data.u32);
    if (pid == 0) return;
    const std::lock_guard lock(mutex_);
    end_process(pid);
  }
}

// What an image had at its first reading is inherited, or older than the window.
void ProcessWatch::read_memory(pid_t pid, Process& process) {
  const auto rss = engine::rss_in(os::read_status(pid).value_or(os::ProcessStatus()));
  if (!rss || process.image == 0 || process.expected) return;
  const uint64_t bytes = rss->anonymous_bytes;
  const uint64_t first = process.first_anonymous_bytes.value_or(bytes);
  process.first_anonymous_bytes = first;
  uint64_t growth = bytes - std::min(bytes, first);
  // Only growth by a quarter is worth the slow look at the stacks.
  if (growth >= std::max(proto::kLeastMissingBytes, process.growth_at_stacks / 4 * 5)) {
    process.stack_bytes = os::read_stack_bytes(pid);
    process.growth_at_stacks = growth;
    const auto after = os::read_status(pid).value_or(os::ProcessStatus()).anonymous_bytes;
    if (!after || *after < bytes) return;  // threads may have ended meanwhile
  }
  growth -= std::min(growth, process.stack_bytes);
  engine_.pipeline().post([image = process.image, rss = *rss, growth](engine::Ingest& ingest) {
    ingest.model().record_polled_rss(image, rss, growth);
  });
}

void ProcessWatch::read_memory(pid_t pid) {
  const std::lock_guard lock(mutex_);
  if (!processes_.contains(pid)) return;
  read_memory(pid, processes_.at(pid));
  processes_.at(pid).exit_ns = monotonic_ns();
}

// It does nothing for one that is running, which may be a later one with the same PID.
void ProcessWatch::end_process(pid_t pid) {
  const auto found = processes_.find(pid);
  if (found == processes_.end() || !os::has_ended(found->second.pidfd.get())) return;
  Process& process = found->second;
  const uint64_t now_ns = monotonic_ns();
  const std::optional<int> status = os::read_wait_status(pid, process.pidfd.get());
  // We may learn of the end late, and its heap must not seem to last into what its parent did next.
  const bool told_of_exit = process.exit_ns != 0 && now_ns < process.exit_ns + kLongestExitNs;
  const uint64_t end_ns = told_of_exit ? process.exit_ns : now_ns;
  list_silent_program(pid, process);
  source_.end_image(
      {.header = header_of(pid, process.image, end_ns, status ? 0 : EVENT_STATUS_UNKNOWN),
       .wait_status = static_cast<uint32_t>(status.value_or(0))});
  std::erase_if(ended_unannounced_ns_,
                [&](const auto& entry) { return entry.second + kLatestAnnouncementNs < now_ns; });
  if (!process.was_announced) ended_unannounced_ns_[pid] = now_ns;
  epoll_ctl(ends_.get(), EPOLL_CTL_DEL, process.pidfd.get(), nullptr);
  processes_.erase(found);
  source_.unwatch(pid);
}

// Null if it is gone.
ProcessWatch::Process* ProcessWatch::find_or_add(pid_t pid) {
  end_process(pid);
  if (processes_.contains(pid)) return &processes_.at(pid);
  // Those that ended before this one began must not seem to overlap with it.
  std::array<epoll_event, 64> ready{};
  for (int i = epoll_wait(ends_.get(), ready.data(), ready.size(), 0); i-- > 0;)
    end_process(static_cast<pid_t>(ready.at(i).data.u32));
  UniqueFd pidfd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  epoll_event ended{.events = EPOLLIN, .data = {.u32 = static_cast<uint32_t>(pid)}};
  if (epoll_ctl(ends_.get(), EPOLL_CTL_ADD, pidfd.get(), &ended) != 0) return nullptr;
  source_.add_process(pid);
  return &(processes_[pid] = {std::move(pidfd), source_.find_process(pid)->image});
}

model::ImageId ProcessWatch::replace_image(pid_t pid, Process& process, process_event start) {
  if (process.image != 0)
    source_.end_image({header_of(pid, process.image, start.header.time_ns, EVENT_BY_EXEC)});
  start.header.flags = EVENT_BY_EXEC;
  start.origin_image = process.image;
  process.first_anonymous_bytes = process.growth_at_stacks = process.stack_bytes = 0;
  process.exit_ns = 0;
  return process.image = source_.start_image(start);
}

void ProcessWatch::list_silent_program(pid_t pid, Process& process) {
  const std::optional<Program> program = std::exchange(process.expected, std::nullopt);
  if (!program) return;
  const os::ProcessStatus status{
      .name = program->name, .parent_pid = program->parent_pid, .namespace_pid = pid};
  const auto image = replace_image(pid, process, start_of(pid, status, program->start_ns));
  engine_.pipeline().post([&probes = engine_.probes(), image, kind = program->kind](
                              engine::Ingest&) { probes.list_unseen(image, why_silent(kind)); });
}

std::optional<model::ImageId> ProcessWatch::image_after_exec(pid_t pid) {
  const std::lock_guard lock(mutex_);
  Process* process = find_or_add(pid);
  const auto status = os::read_status(pid);
  if (process == nullptr || !status) return std::nullopt;
  // That one has gone on to start this one, unless it is the loader, run as a command.
  if (process->expected && process->expected->kind != PROGRAM_DYNAMIC &&
      !process->expected->name.starts_with("ld-"))
    list_silent_program(pid, *process);
  const std::optional<Program> program = std::exchange(process->expected, std::nullopt);
  const auto image = replace_image(
      pid, *process, start_of(pid, *status, program ? program->start_ns : monotonic_ns()));
  engine_.pipeline().post([image, executable = os::read_executable(pid),
                           arguments = os::read_arguments(pid)](engine::Ingest& ingest) {
    ingest.model().annotate(image, [&](proto::Process& facts) {
      facts.set_executable(executable);
      facts.mutable_arguments()->Assign(arguments.begin(), arguments.end());
    });
  });
  return image;
}

std::optional<model::ImageId> ProcessWatch::image_after_fork(pid_t pid, model::ImageId parent) {
  const std::lock_guard lock(mutex_);
  Process* process = find_or_add(pid);
  const auto status = os::read_status(pid);
  if (process == nullptr || !status) return std::nullopt;
  if (process->image != 0) return process->image;
  process_event start = start_of(pid, *status, monotonic_ns());
  start.origin_image = parent;
  process->was_announced = true;
  process->first_anonymous_bytes = status->anonymous_bytes;
  process->image = source_.start_image(start);
  engine_.pipeline().post(
      [image = process->image, older = engine::read_writable_memory(pid)](engine::Ingest& ingest) {
        for (model::Profile::Member* member : ingest.model().members_of(image))
          member->tracker.set_older_memory(older, 0);
      });
  return process->image;
}

// posix_spawn's caller tells of its child only afterwards, when that may have connected or ended.
void ProcessWatch::expect_program(pid_t pid, std::string name, program_kind kind, Told when) {
  const bool has_begun = when == Told::kAfterSpawn;
  const std::lock_guard lock(mutex_);
  end_process(pid);
  if (has_begun && ended_unannounced_ns_.erase(pid) != 0) return;
  Process* process = find_or_add(pid);
  if (process == nullptr) return;
  process->was_announced = true;
  if (has_begun && process->image != 0) return;
  process->expected = {std::move(name), kind, monotonic_ns(),
                       os::read_status(pid).value_or(os::ProcessStatus()).parent_pid};
}

void ProcessWatch::cancel_program(pid_t pid) {
  const std::lock_guard lock(mutex_);
  if (processes_.contains(pid)) processes_.at(pid).expected.reset();
}

void ProcessWatch::list_silent_programs() {
  const std::lock_guard lock(mutex_);
  for (auto& [pid, process] : processes_) list_silent_program(pid, process);
}

Result<UnprivilegedEngine> open_unprivileged_engine(const engine::EngineOptions& options) {
  UnprivilegedSource* source = nullptr;
  auto engine = engine::Engine::create(options, [&] {
    auto made = std::make_unique<UnprivilegedSource>();
    source = made.get();
    return Result<std::unique_ptr<engine::EventSource>>(std::move(made));
  });
  if (!engine) return fail(engine.error());
  return ProcessWatch::start(**engine, *source).map([&](auto watch) {
    return UnprivilegedEngine{std::move(*engine), std::move(watch)};
  });
}

}  // namespace alloctrace::shm
