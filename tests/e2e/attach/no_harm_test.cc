// The program behaves as it would have without the hooks, and is left as it was found.
#include <thread>

#include "tests/e2e/attach/process_state.h"
#include "tests/e2e/attach/tracer.h"

namespace alloctrace::testing {
namespace {

void expect_failures_handled(const std::string& library, const char* scenario_name) {
  const Traced traced = capture_to_end(
      {"env", "LD_PRELOAD=" + library, attach_fixture("delicate"), "--wait", scenario_name},
      kAtAnyCost, without_privileges());
  expect_in_process(traced);
  expect_ledger(traced);
}

TEST(FailedNew, CallsItsHandlerAndThrowsInLibstdcxx) {
  expect_failures_handled("", "new_handlers");
}

TEST(FailedNew, CallsItsHandlerAndThrowsInJemalloc) {
  expect_failures_handled("libjemalloc.so.2", "new_handlers");
}

TEST(FailedNew, CallsItsHandlerAndThrowsInTcmalloc) {
  expect_failures_handled("libtcmalloc_minimal.so.4", "new_handlers");
}

// Debian builds mimalloc as C, and its other forms of operator new abort instead of throwing.
TEST(FailedNew, ReturnsNullInMimalloc) {
  expect_failures_handled("libmimalloc.so.2", "nothrow_new");
}

TEST(OwnProfiler, UnwindsThroughTheHooks) {
  for (const Words& flags : {Words{}, Words{"--sample-bytes", "4K"}}) {
    const Traced traced = capture_to_end({attach_fixture("delicate"), "profiled"},
                                         kAtAnyCost + flags, without_privileges());
    expect_in_process(traced);
    ASSERT_EQ(traced.target.status, 0) << traced.target.err;
    EXPECT_EQ(traced.printed("cut_short"), 0) << ::testing::PrintToString(flags);
    EXPECT_GT(traced.stacks().through("profiled").sum("allocated").count, 0);
  }
}

const Words kBlockingCalls{"epoll_wait", "sigtimedwait", "nanosleep", "poll",    "read",
                           "accept",     "write",        "writev",    "sendmsg", "recv"};

void expect_undisturbed(const Words& calls, const std::function<void(pid_t)>& disturb) {
  Child target(Words{attach_fixture("delicate"), "blocked_in"} + calls);
  ASSERT_TRUE(target.await("ready"));
  ASSERT_TRUE(eventually([&] { return has_threads_in_state(target.pid(), calls.size(), 'S'); }));
  disturb(target.pid());
  const Outcome outcome = target.finish();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  for (const std::string& call : calls) EXPECT_THAT(outcome.out, HasSubstr(call + " returned"));
}

// The second round finds the calls as the first has resumed them.
void attach_and_detach_twice(pid_t pid) {
  for (int round = 0; round < 2; ++round) {
    ASSERT_TRUE(attach(pid));
    ASSERT_TRUE(detach(pid));
  }
}

std::jthread repeat_quickly(const std::function<void()>& action) {
  return std::jthread([action](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::microseconds(200)))
      action();
  });
}

TEST(BlockedCalls, GoOnInEveryThread) {
  expect_undisturbed(kBlockingCalls, [](pid_t pid) {
    expect_in_process(Tracer(by_pid(pid)).stop());
    attach_and_detach_twice(pid);
  });
}

TEST(BlockedCalls, GoOnInTheThreadThatMapsTheHooks) {
  for (const std::string& call : kBlockingCalls) {
    SCOPED_TRACE(call);
    expect_undisturbed({call}, attach_and_detach_twice);
  }
}

// The kernel drops an ignored signal only while its thread is not traced.
TEST(BlockedCalls, GoOnUnderIgnoredSignals) {
  expect_undisturbed(kBlockingCalls, [](pid_t pid) {
    const std::jthread sender = repeat_quickly([pid] { kill(pid, SIGWINCH); });
    for (int i = 0; i < 2 && !HasFailure(); ++i) attach_and_detach_twice(pid);
  });
}

TEST(QueuedSignals, AllArriveInOrder) {
  Drill service(service_command());
  service.order("count_signals");
  int sent = 0;
  {
    const std::jthread sender = repeat_quickly([&] {
      if (sigqueue(service.pid(), SIGRTMIN, {.sival_int = sent}) == 0) ++sent;
    });
    // On a busy machine the signals can keep ahead of the tracer, which then declines.
    for (int i = 0; i < 8; ++i) {
      ASSERT_TRUE(eventually([&] { return static_cast<bool>(attach(service.pid())); }));
      ASSERT_TRUE(eventually([&] { return static_cast<bool>(detach(service.pid())); }));
    }
  }
  EXPECT_GT(sent, 0);
  EXPECT_EQ(service.order("count_signals"), sent);
}

class Leftovers : public ::testing::TestWithParam<std::string> {};

TEST_P(Leftovers, AreNoneInCodeOrDescriptors) {
  Drill service(service_command(GetParam()));
  const pid_t pid = service.pid();
  const MappedCode code(pid);
  const auto descriptors = descriptors_of(pid);

  Tracer tracer(by_pid(pid));
  service.order("leak", 10);
  EXPECT_GT(code.changed_bytes(), 0);
  EXPECT_EQ(descriptors_of(pid), descriptors);
  expect_in_process(tracer.stop());
  EXPECT_EQ(code.changed_bytes(), 0);

  ASSERT_TRUE(attach(pid));
  service.order("leak", 10);
  EXPECT_GT(code.changed_bytes(), 0);
  ASSERT_TRUE(detach(pid));
  EXPECT_EQ(code.changed_bytes(), 0);
  EXPECT_EQ(descriptors_of(pid), descriptors);
  EXPECT_EQ(service.child().finish().status, 0);
}

INSTANTIATE_TEST_SUITE_P(In, Leftovers, ::testing::Values("service", "jemalloc_service"),
                         [](const auto& test) { return test.param; });

TEST(StoppedTarget, StaysStoppedAndIsRecordedOnceContinued) {
  Drill service(service_command());
  const pid_t pid = service.pid();
  ASSERT_TRUE(service.child().pause());
  service.child().send("early total_churned 0\n");
  attach_and_detach_twice(pid);
  Tracer tracer(by_pid(pid));
  EXPECT_TRUE(eventually([&] { return has_threads_in_state(pid, 1, 'T'); }));
  EXPECT_EQ(service.child().out(), "ready\n");

  service.child().signal(SIGCONT);
  const uint64_t leaked = service.order("leak", 100);
  ASSERT_TRUE(service.child().pause());
  const Traced traced = tracer.stop();
  expect_in_process(traced);
  EXPECT_EQ(live_under(traced, "leak"), leaked);
  EXPECT_TRUE(eventually([&] { return has_threads_in_state(pid, 1, 'T'); }));
}

}  // namespace
}  // namespace alloctrace::testing
