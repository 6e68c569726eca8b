#include "engine/probes/probe_cost_calibrator.h"

#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/clock.h"
#include "base/text.h"
#include "engine/engine.h"
#include "engine/pipeline.h"
#include "engine/trace_config_merger.h"

// By these names a sanitizer's or a preloaded allocator does not stand in for them.
extern "C" void* __libc_malloc(size_t);
extern "C" void __libc_free(void*);

namespace alloctrace::engine {
namespace {

constexpr std::string_view kCalibratorArgument = "--calibrate-probes";
constexpr int kRounds = 5;
constexpr int kPairsPerRound = 60;
constexpr int kAnswerTimeoutMs = 10'000;

bool can_serve = false;

// The median round, scaled to all of them.
uint64_t time_allocations() {
  std::array<uint64_t, kRounds> rounds{};
  for (uint64_t& round : rounds) {
    const uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0; i < kPairsPerRound; ++i) __libc_free(__libc_malloc(64));
    round = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
  }
  std::ranges::sort(rounds);
  return rounds[kRounds / 2] * kRounds;
}

class ProbeCostCalibrator {
 public:
  explicit ProbeCostCalibrator(Engine& engine) : engine_(engine) {}
  ProbeCostCalibrator(const ProbeCostCalibrator&) = delete;
  ProbeCostCalibrator& operator=(const ProbeCostCalibrator&) = delete;
  ~ProbeCostCalibrator();

  Status spawn();
  Status attach();
  Result<uint64_t> measure_ns();

 private:
  Result<uint64_t> await_answer() const;

  Engine& engine_;
  pid_t pid_ = 0;
  UniqueFd channel_;
  BatchAttachmentRef attachment_;
};

ProbeCostCalibrator::~ProbeCostCalibrator() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  if (attachment_) engine_.probes().detach(attachment_);
  engine_.pipeline().call(
      [this](Ingest& ingest) { ingest.drop_if_unwatched(static_cast<uint32_t>(pid_)); });
}

Status ProbeCostCalibrator::spawn() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail_errno("cannot start the calibrator");
  }
  channel_.reset(ends[0]);
  const UniqueFd theirs(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  std::string name = "alloctrace-cost";
  std::string argument(kCalibratorArgument);
  const std::array<char*, 3> argv{name.data(), argument.data(), nullptr};
  const int error = posix_spawn(&pid_, "/proc/self/exe", &actions, nullptr, argv.data(), &argv[2]);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return fail(system_error(error, "cannot start the calibrator"));
  return await_answer().map([](uint64_t) {});
}

Status ProbeCostCalibrator::attach() {
  const auto pid = static_cast<uint32_t>(pid_);
  const auto following = engine_.source().follow(pid_, InheritMode::kNone);
  if (!following) return fail(following.error());
  std::vector<model::CodeRef> code = engine_.pipeline().code_of(pid);
  std::erase_if(code,
                [](const auto& file) { return !base_name(file->path).starts_with("libc.so"); });
  attachment_ = std::make_shared<BatchAttachment>(pid, engine_.probes().select(pid, code).probes,
                                                  [](const std::string&) {});
  engine_.probes().attach_batch({attachment_});
  return engine_.configs().start_for_capture(pid).map([](uint32_t) {});
}

Result<uint64_t> ProbeCostCalibrator::await_answer() const {
  pollfd answer{channel_.get(), POLLIN, 0};
  uint64_t spent_ns = 0;
  if (poll(&answer, 1, kAnswerTimeoutMs) != 1 ||
      read(channel_.get(), &spent_ns, sizeof spent_ns) != sizeof spent_ns) {
    return fail(ErrorKind::kSystem, "the calibrator does not answer");
  }
  return spent_ns;
}

Result<uint64_t> ProbeCostCalibrator::measure_ns() {
  const auto hits = [this] {
    return engine_.source().find_process(pid_).value_or(traced_process{}).hits;
  };
  const uint64_t hits_before = hits();
  send(channel_.get(), "", 1, MSG_NOSIGNAL);
  auto spent_ns = await_answer();
  if (!spent_ns) return spent_ns;
  const uint64_t hits_after = hits();
  if (hits_after <= hits_before) return fail(ErrorKind::kSystem, "the calibrator hit no probe");
  return std::max<uint64_t>(1, *spent_ns / (hits_after - hits_before));
}

}  // namespace

void serve_if_calibrator(int argc, char** argv) {
  can_serve = true;
  if (argc != 2 || argv[1] != kCalibratorArgument) return;
  prctl(PR_SET_NAME, "alloctrace-cost");
  char request = 0;
  for (uint64_t spent_ns = 0; send(STDIN_FILENO, &spent_ns, sizeof spent_ns, MSG_NOSIGNAL) > 0 &&
                              read(STDIN_FILENO, &request, 1) == 1;) {
    spent_ns = time_allocations();
  }
  _exit(0);
}

MeasureHitNs probe_cost_calibrator(Engine& engine) {
  return [&engine, child = std::shared_ptr<ProbeCostCalibrator>()]() mutable {
    if (!can_serve) return uint64_t{0};
    Status ready;
    if (!child) {
      child = std::make_shared<ProbeCostCalibrator>(engine);
      ready = child->spawn().and_then([&] { return child->attach(); });
    }
    const uint64_t hit_ns = ready.and_then([&] { return child->measure_ns(); }).value_or(0);
    if (hit_ns == 0) child.reset();
    return hit_ns;
  };
}

}  // namespace alloctrace::engine
