#include "sources/ebpf/hold_server.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include <array>

#include "base/clock.h"
#include "base/task_thread.h"
#include "os/thread_pause.h"

namespace alloctrace::ebpf {
namespace {

// Taking probes out takes milliseconds. Putting them in may wait for a large file to be parsed.
constexpr std::chrono::seconds kLongestPause{2};
constexpr std::chrono::seconds kLongestPauseForNewCode{30};
constexpr int kThreadsPerCpu = 2;  // one waits while the other starts its successor

bool run_only_on(int cpu) {
  cpu_set_t one{};
  CPU_SET(cpu, &one);
  return sched_setaffinity(0, sizeof one, &one) == 0;
}

}  // namespace

bool use_real_time_priority() {
  const sched_param lowest{.sched_priority = 1};
  return sched_setscheduler(0, SCHED_FIFO, &lowest) == 0;
}

HoldServer::HoldServer(const Programs& programs, engine::HoldHandler handler, EventRing ring)
    : programs_(programs),
      handler_(std::move(handler)),
      stop_(eventfd(0, EFD_CLOEXEC)),
      ring_(std::move(ring)) {
  const auto ended = std::make_shared<std::promise<void>>();
  all_ended_ = ended->get_future();
  alive_ = {this, [ended](void*) { ended->set_value(); }};
}

HoldServer::~HoldServer() {
  eventfd_write(stop_.get(), 1);
  alive_.reset();
  all_ended_.wait();
}

// Threads inherit their CPU and priority. These are the first CPUs of the cpuset, whatever the
// affinity that this process was started with.
Result<std::unique_ptr<HoldServer>> HoldServer::start(const Programs& programs,
                                                      engine::HoldHandler handler) {
  auto ring = EventRing::open(programs.hold_ring_fd(), HOLD_RING_BYTES);
  if (!ring) return fail(ring.error());
  std::unique_ptr<HoldServer> server(
      new HoldServer(programs, std::move(handler), std::move(*ring)));
  std::vector<int> cpus;
  std::thread([&] {
    server->is_reliable_ = use_real_time_priority();
    for (int cpu = 0; server->stop_ && cpu < CPU_SETSIZE && cpus.size() < HOLD_SERVER_CPUS; ++cpu) {
      if (!run_only_on(cpu)) continue;
      cpus.push_back(cpu);
      for (int i = 0; i < kThreadsPerCpu; ++i) server->add_thread(server->alive_);
    }
  }).join();
  if (cpus.empty()) return fail(ErrorKind::kSystem, "cannot start a thread on a CPU of its own");
  programs.set_hold_cpus(cpus, server->is_reliable_);
  return server;
}

// The name tells BPF that this ptracer is no debugger.
void HoldServer::add_thread(const std::shared_ptr<void>& alive) {
  start_quiet_thread("alloctrace-hold", [this, alive] { answer_one(alive); }).detach();
}

std::optional<hold_request> HoldServer::await_request() {
  std::array<pollfd, 2> fds{{{stop_.get(), POLLIN, 0}, {programs_.hold_ring_fd(), POLLIN, 0}}};
  for (;;) {
    std::optional<hold_request> request;
    while (ring_is_taken_.test_and_set(std::memory_order_acquire)) sched_yield();
    EventRing::Drained drained = ring_.drain(1);
    if (const void* record = drained.events.next()) {
      request = *static_cast<const hold_request*>(record);
      if (is_reliable_) urgent_until_ns_ = request->deadline_ns;
    }
    ring_is_taken_.clear(std::memory_order_release);
    if (request) return request;

    // Another thread has taken it, and this CPU must not fall to the held thread meanwhile.
    while (monotonic_ns() < urgent_until_ns_) sched_yield();
    // The next record is still being written, perhaps by the thread that this one preempted.
    if (!drained.caught_up) std::this_thread::sleep_for(std::chrono::microseconds(20));
    if (poll(fds.data(), fds.size(), -1) > 0 && fds[0].revents != 0) return std::nullopt;
  }
}

void HoldServer::answer_one(const std::shared_ptr<void>& alive) {
  os::ThreadPause pause;
  std::optional<hold_request> taken = await_request();
  if (!taken) return;
  // Without priority, only a prompt answer can find a thread that gave way still in the kernel.
  if (taken->gave_way != 0 && !is_reliable_ && taken->deadline_ns != 0)
    taken->deadline_ns -= HOLD_YIELD_NS - 1'000'000;
  const hold_request request = *taken;
  const auto thread = static_cast<pid_t>(request.thread);
  const bool paused = monotonic_ns() < request.deadline_ns && pause.begin(thread);
  if (!paused) handler_.protect(request, false);
  programs_.release_hold(request.ticket);
  uint64_t own_urgency_ns = request.deadline_ns;
  urgent_until_ns_.compare_exchange_strong(own_urgency_ns, 0);
  add_thread(alive);

  // The work has a thread of its own, so that the pause can end before it does.
  std::packaged_task<void()> work([this, request, paused, thread] {
    if (paused) handler_.protect(request, true);
    handler_.finish(request, [&] { return paused && os::is_paused_at(thread, request.ip); });
  });
  const std::future<void> done = work.get_future();
  std::thread([alive, work = std::move(work)]() mutable { work(); }).detach();
  const bool for_new_code = request.reason == HOLD_NEW_CODE || request.reason == HOLD_EXEC;
  if (paused) pause.await(done, for_new_code ? kLongestPauseForNewCode : kLongestPause);
}

}  // namespace alloctrace::ebpf
