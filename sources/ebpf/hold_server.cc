#include "sources/ebpf/hold_server.h"

#include <sched.h>

#include "os/thread_pause.h"

namespace alloctrace::ebpf {
namespace {

// Taking probes out takes milliseconds. Putting them in may wait for a large file to be parsed.
constexpr std::chrono::seconds kLongestPause{2};
constexpr std::chrono::seconds kLongestPauseForNewCode{30};

bool run_only_on(int cpu) {
  cpu_set_t one{};
  CPU_SET(cpu, &one);
  return sched_setaffinity(0, sizeof one, &one) == 0;
}

// The first two of the cpuset, whatever the affinity that this process was started with.
std::vector<int> choose_server_cpus() {
  std::vector<int> cpus;
  std::thread([&] {
    for (int cpu = 0; cpu < CPU_SETSIZE && cpus.size() < HOLD_SERVER_CPUS; ++cpu) {
      if (run_only_on(cpu)) cpus.push_back(cpu);
    }
  }).join();
  if (cpus.empty()) cpus.push_back(sched_getcpu());
  return cpus;
}

}  // namespace

bool use_real_time_priority() {
  const sched_param lowest{.sched_priority = 1};
  return sched_setscheduler(0, SCHED_FIFO, &lowest) == 0;
}

Result<std::unique_ptr<HoldServer>> HoldServer::start(const Programs& programs,
                                                      engine::HoldHandler handler) {
  auto listener = RingListener::open(programs.hold_ring_fd(), HOLD_RING_BYTES);
  if (!listener) return fail(listener.error());
  std::unique_ptr<HoldServer> server(new HoldServer(programs, std::move(handler)));
  server->listener_ = std::move(*listener);
  const std::vector<int> cpus = choose_server_cpus();
  programs.set_hold_cpus(cpus.front(), cpus.back());
  for (const int cpu : cpus) {
    const auto prepare = [&] {
      run_only_on(cpu);
      if (!use_real_time_priority()) server->is_reliable_ = false;
    };
    server->listener_->add_thread("holds", prepare,
                                  std::bind_front(&HoldServer::answer, server.get()));
  }
  return server;
}

// No spin ends until every thread is paused or protected: a CPU that became free could take over
// a thread that only gave way.
void HoldServer::answer(engine::EventRecords requests) {
  std::vector<uint32_t> tickets;
  std::list<std::future<void>> started;
  while (const void* record = requests.next()) {
    const hold_request request = *static_cast<const hold_request*>(record);
    const auto is_safe = std::make_shared<std::promise<void>>();
    started.push_back(std::async(std::launch::async, [this, request, is_safe] {
      const bool for_new_code = request.reason == HOLD_NEW_CODE || request.reason == HOLD_EXEC;
      const os::ThreadPause pause(static_cast<pid_t>(request.thread), request.deadline_ns,
                                  for_new_code ? kLongestPauseForNewCode : kLongestPause);
      handler_.protect(request, pause.began());
      is_safe->set_value();
      handler_.finish(request, [&] { return pause.is_paused_at(request.ip); });
    }));
    is_safe->get_future().wait();
    tickets.push_back(request.ticket);
  }
  for (const uint32_t ticket : tickets) programs_.release_hold(ticket);

  const std::lock_guard lock(mutex_);
  answering_.remove_if([](const std::future<void>& answer) {
    return answer.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  answering_.splice(answering_.end(), started);
}

}  // namespace alloctrace::ebpf
