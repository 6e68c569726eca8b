#include "daemon/agent/probe_cost_calibrator.h"

#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <limits>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/agent/agent.h"

// By these names a sanitizer's or a preloaded allocator does not stand in for them.
extern "C" void* __libc_malloc(size_t);
extern "C" void __libc_free(void*);

namespace alloctrace::daemon {
namespace {

constexpr std::string_view kGaugeArgument = "--probe-gauge";
constexpr int kGaugeRounds = 5;
constexpr int kPairsPerRound = 60;
constexpr int kAnswerTimeoutMs = 10'000;

// The median round, scaled to all of them.
uint64_t time_allocations() {
  std::array<uint64_t, kGaugeRounds> rounds{};
  for (uint64_t& round : rounds) {
    const uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0; i < kPairsPerRound; ++i) __libc_free(__libc_malloc(64));
    round = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
  }
  std::ranges::sort(rounds);
  return rounds[kGaugeRounds / 2] * kGaugeRounds;
}

}  // namespace

void serve_if_calibrator(int argc, char** argv) {
  if (argc != 2 || argv[1] != kGaugeArgument) return;
  prctl(PR_SET_NAME, "alloctrace-gauge");
  char request = 0;
  for (uint64_t spent_ns = 0; send(STDIN_FILENO, &spent_ns, sizeof spent_ns, MSG_NOSIGNAL) > 0 &&
                              read(STDIN_FILENO, &request, 1) == 1;) {
    spent_ns = time_allocations();
  }
  _exit(0);
}

Result<std::unique_ptr<ProbeCostCalibrator>> ProbeCostCalibrator::start(
    engine::Pipeline& pipeline) {
  std::unique_ptr<ProbeCostCalibrator> gauge(new ProbeCostCalibrator(pipeline));
  const Status ready = gauge->spawn().and_then([&] { return gauge->attach(); });
  if (!ready) return fail(ready.error());
  return gauge;
}

ProbeCostCalibrator::~ProbeCostCalibrator() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  pipeline_.ask(
      [this](engine::Ingest& ingest) { ingest.drop_if_unwatched(static_cast<uint32_t>(pid_)); });
  events_.clear();
}

Status ProbeCostCalibrator::spawn() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail_errno("cannot start the gauge");
  }
  channel_.reset(ends[0]);
  const UniqueFd theirs(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  std::string name = "alloctrace-gauge";
  std::string argument(kGaugeArgument);
  const std::array<char*, 3> argv{name.data(), argument.data(), nullptr};
  const int error = posix_spawn(&pid_, "/proc/self/exe", &actions, nullptr, argv.data(), &argv[2]);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return fail(system_error(error, "cannot start the gauge"));
  return await_answer().map([](uint64_t) {});
}

Status ProbeCostCalibrator::attach() {
  const auto pid = static_cast<uint32_t>(pid_);
  pipeline_.reader->scan(pid);
  for (const model::CodeRef& code : pipeline_.code_of(pid)) {
    if (!base_name(code->path).starts_with("libc.so")) continue;
    const auto set = pipeline_.probes->set_for(engine::held(code), engine::ProbeKinds::kHeap);
    auto events = set.and_then(
        [&](const auto& probes) { return probes->open(pid_, ebpf::InheritMode::kNone); });
    if (!events) return fail(events.error());
    sets_.push_back(*set);
    std::ranges::move(*events, std::back_inserter(events_));
  }
  return pipeline_.wishes->start_for_capture(pid).map([](uint32_t) {});
}

Result<uint64_t> ProbeCostCalibrator::await_answer() const {
  pollfd answer{channel_.get(), POLLIN, 0};
  uint64_t spent_ns = 0;
  if (poll(&answer, 1, kAnswerTimeoutMs) != 1 ||
      read(channel_.get(), &spent_ns, sizeof spent_ns) != sizeof spent_ns) {
    return fail(ErrorKind::kSystem, "the gauge does not answer");
  }
  return spent_ns;
}

Result<uint64_t> ProbeCostCalibrator::measure_ns() {
  const auto hits = [this] {
    return pipeline_.programs->find_process(pid_).value_or(traced_process{}).hits;
  };
  const uint64_t hits_before = hits();
  send(channel_.get(), "", 1, MSG_NOSIGNAL);
  auto spent_ns = await_answer();
  if (!spent_ns) return spent_ns;
  const uint64_t hits_after = hits();
  if (hits_after <= hits_before) return fail(ErrorKind::kSystem, "the gauge hit no probe");
  return std::max<uint64_t>(1, *spent_ns / (hits_after - hits_before));
}

}  // namespace alloctrace::daemon
