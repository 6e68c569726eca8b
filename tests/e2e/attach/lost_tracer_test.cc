// The target runs on, whenever its tracer is killed or stopped.
#include "tests/e2e/attach/kill_at_step.h"
#include "tests/e2e/attach/process_state.h"
#include "tests/e2e/attach/tracer.h"

namespace alloctrace::testing {
namespace {

// Far more calls than the ring holds.
constexpr uint64_t kFlood = 1'000'000;

TEST(KilledTracer, LeavesATargetThatCanBeCapturedAgain) {
  Drill service(service_command());
  const MappedCode code(service.pid());
  Tracer first(by_pid(service.pid()) + kAtAnyCost);
  service.order("fill_cache", 100);
  first.child().signal(SIGKILL);
  service.order("churn", kFlood);

  Tracer second(by_pid(service.pid()));
  service.order("empty_cache");
  const uint64_t leaked = service.order("leak", 100);
  const Traced traced = second.stop();
  expect_in_process(traced);
  expect_nothing_lost(traced);
  EXPECT_EQ(live_under(traced, "leak"), leaked);
  EXPECT_EQ(traced.stacks().sum("allocated").bytes, leaked) << traced.stacks().describe();
  EXPECT_EQ(code.changed_bytes(), 0);
}

TEST(KilledTracer, LeavesHooksInAnIdleTargetThatDetachTakesOut) {
  Drill service(service_command());
  const MappedCode code(service.pid());
  Tracer tracer(by_pid(service.pid()));
  tracer.child().signal(SIGKILL);
  tracer.child().finish();
  EXPECT_GT(code.changed_bytes(), 0);
  // A tracer counts as alive for a second after its last heartbeat.
  EXPECT_TRUE(eventually([&] { return !detach(service.pid()) || code.changed_bytes() == 0; }));
  EXPECT_EQ(code.changed_bytes(), 0);
  service.order("churn", kFlood);
  EXPECT_EQ(service.child().finish().status, 0);
}

TEST(StoppedTracer, IsLeftBehindAndSparesItsSuccessor) {
  Drill service(service_command());
  const MappedCode code(service.pid());
  Tracer first(by_pid(service.pid()) + kAtAnyCost);
  ASSERT_TRUE(first.child().pause());
  service.order("churn", kFlood);

  Tracer second(by_pid(service.pid()));
  uint64_t leaked = service.order("leak", 100);
  first.child().signal(SIGCONT);
  const Traced abandoned = first.stop();
  EXPECT_THAT(unwrapped(abandoned.text_report()), HasSubstr("stopped or starved"));
  leaked += service.order("leak", 100);
  const Traced traced = second.stop();
  expect_in_process(traced);
  EXPECT_EQ(live_under(traced, "leak"), leaked);
  EXPECT_EQ(code.changed_bytes(), 0);
}

TEST(StoppedTracer, WarnsOfTheGapThatADetachHasMade) {
  Drill service(service_command());
  const MappedCode code(service.pid());
  Tracer tracer(by_pid(service.pid()));
  ASSERT_TRUE(tracer.child().pause());
  ASSERT_TRUE(eventually([&] { return !detach(service.pid()) || code.changed_bytes() == 0; }));
  EXPECT_EQ(code.changed_bytes(), 0);
  service.order("leak", 100);
  tracer.child().signal(SIGCONT);
  EXPECT_FALSE(tracer.stop().allocator("glibc").value().covered());
}

// A target, with what a killed tracer must not have changed.
class Victim {
 public:
  enum class Kind { kBusyThread, kStorm };

  explicit Victim(Kind kind)
      : kind_(kind),
        drill_(without_privileges() +
               (kind == Kind::kStorm ? storm_command() : service_command())) {
    if (kind == Kind::kStorm) drill_.order("accept_eintr_from_epoll_and_sigwait");
    rest();
    code_.emplace(pid());
    descriptors_ = descriptors_of(pid());
    masks_ = thread_fields(pid(), "SigBlk");
    resume();
  }

  pid_t pid() const { return drill_.pid(); }

  void expect_unharmed() {
    rest();
    EXPECT_EQ(descriptors_of(pid()), descriptors_);
    // A thread that the storm has joined may not quite be gone, now or at first.
    const auto masks = thread_fields(pid(), "SigBlk");
    for (const auto& [thread, mask] : masks_) {
      if (!masks.contains(thread)) continue;
      EXPECT_EQ(masks.at(thread), mask) << "thread " << thread;
    }
    resume();
  }

  void expect_detachable() {
    EXPECT_TRUE(detach(pid()));
    EXPECT_EQ(code_->changed_bytes(), 0);
    expect_unharmed();
  }

 private:
  // Each thread has then done some more work, and has checked it.
  void rest() {
    if (kind_ == Kind::kBusyThread) return static_cast<void>(drill_.order("churn", 1000));
    for (const char* order : {"rest", "resume", "rest"}) drill_.order(order);
  }

  void resume() {
    if (kind_ == Kind::kBusyThread) return keep_busy(drill_);
    drill_.order("resume");
  }

  Kind kind_;
  Drill drill_;
  std::optional<MappedCode> code_;
  std::map<std::string, std::string> descriptors_;
  std::map<std::string, std::string> masks_;
};

// Calls `attempt` with later and later steps, until the tracer that it kills has finished first.
// ALLOCTRACE_KILL_STRIDE=1 leaves out none.
void try_steps(int usual_stride, const std::function<int(int step)>& attempt) {
  const int stride = count_from_environment("ALLOCTRACE_KILL_STRIDE", usual_stride);
  int kills = 0;
  for (int step = 0; !::testing::Test::HasFailure(); step += stride, ++kills) {
    SCOPED_TRACE(fmt::format("killed at step {}", step));
    int status = 0;
    ASSERT_NO_THROW(status = attempt(step));
    if (status == 128 + SIGKILL) continue;
    EXPECT_EQ(status, 0);
    break;
  }
  EXPECT_GT(kills, 2);
  fmt::print("{} kills, {} steps apart\n", kills, stride);
}

// The first attach has the most steps, so each try gets a new target.
void kill_attach(Victim::Kind kind, int stride) {
  try_steps(stride, [&](int step) {
    Victim victim(kind);
    const int status = kill_at_step(attach_command(by_pid(victim.pid())), step);
    victim.expect_unharmed();
    victim.expect_detachable();
    return status;
  });
}

TEST(KilledAtEachStep, OfAttachToABusyThread) { kill_attach(Victim::Kind::kBusyThread, 3); }

TEST(KilledAtEachStep, OfAttachToAStorm) { kill_attach(Victim::Kind::kStorm, 11); }

TEST(KilledAtEachStep, OfDetachFromAStorm) {
  Victim victim(Victim::Kind::kStorm);
  try_steps(3, [&](int step) {
    EXPECT_TRUE(attach(victim.pid(), {"--sample-bytes", "4K"}));
    const int status = kill_at_step(detach_command(by_pid(victim.pid())), step);
    victim.expect_unharmed();
    return status;
  });
  victim.expect_detachable();
}

// Without capabilities it loads no BPF, and so starts sooner.
TEST(KilledAtEachStep, OfACaptureOfABusyThread) {
  try_steps(17, [](int step) {
    const ScratchDir scratch;
    Victim victim(Victim::Kind::kBusyThread);
    const Words capture{kCliProgram, "capture", "--no-daemon",       "-d",
                        "10ms",      "-o",      scratch.path("file")};
    const int status = kill_at_step(without_privileges() + capture + by_pid(victim.pid()), step);
    victim.expect_unharmed();
    return status;
  });
}

}  // namespace
}  // namespace alloctrace::testing
