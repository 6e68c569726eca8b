// Where hooks could hurt they are declined with the reason. Other hardening does not stop them.
#include <sys/ptrace.h>
#include <sys/resource.h>

#include "tests/e2e/attach/process_state.h"
#include "tests/e2e/attach/tracer.h"

namespace alloctrace::testing {
namespace {

void expect_declined(Drill& service, const std::string& reason) {
  const ScratchDir scratch;
  const MappedCode code(service.pid());
  const auto descriptors = descriptors_of(service.pid());
  const Words capture{kCliProgram, "capture", "--no-daemon", "--heap-source",     "in-process",
                      "-d",        "1s",      "-o",          scratch.path("file")};
  for (const Words& command : {attach_command({}), capture}) {
    const Outcome outcome = run(command + by_pid(service.pid()));
    EXPECT_EQ(outcome.status, 1) << command[1];
    EXPECT_THAT(unwrapped(outcome.err), HasSubstr(reason));
  }
  EXPECT_EQ(code.changed_bytes(), 0);
  EXPECT_EQ(descriptors_of(service.pid()), descriptors);
}

void expect_probes_instead(Drill& service, const std::string& reason) {
  expect_declined(service, reason);
  Tracer tracer(by_pid(service.pid()));
  const uint64_t leaked = service.order("leak", 100);
  const Traced traced = tracer.stop();
  EXPECT_EQ(live_under(traced, "leak"), leaked) << traced.stacks().describe();
  EXPECT_EQ(traced.recording.processes(0).heap_source(), proto::Process::HEAP_SOURCE_PROBES);
  EXPECT_THAT(traced.recording.processes(0).probes_reason(), HasSubstr(reason));
  EXPECT_THAT(unwrapped(traced.text_report()), HasSubstr(reason));
}

TEST(Declined, UnderASeccompFilterThatKillsOnMemfdCreate) {
  REQUIRE_ROOT();
  Drill service(service_command());
  ASSERT_TRUE(service.order("forbid_memfd"));
  expect_probes_instead(service, "seccomp filter does not allow memfd_create");
}

TEST(Declined, UnderAnotherPtracer) {
  REQUIRE_ROOT();
  Drill service(service_command());
  ASSERT_EQ(ptrace(PTRACE_SEIZE, service.pid(), 0L, 0L), 0);
  expect_declined(service, fmt::format("being traced by attach_tests (PID {})", getpid()));

  // Probes would mislead a debugger, so they stay out too.
  const Traced traced = Tracer(by_pid(service.pid())).stop();
  EXPECT_THAT(traced.recording.processes(0).probes_reason(), HasSubstr("being traced by"));
  EXPECT_THAT(traced.allocator("glibc").value().problem(), HasSubstr("a debugger is attached"));
  EXPECT_GT(service.order("leak", 1), 0);
}

TEST(Declined, NearTheLimitOnAddressSpace) {
  REQUIRE_ROOT();
  Drill service(service_command());
  const uint64_t bytes = status_bytes(service.pid(), "VmSize") + 16 * kMib;
  const rlimit limit{bytes, bytes};
  ASSERT_EQ(prlimit(service.pid(), RLIMIT_AS, &limit, nullptr), 0);
  expect_probes_instead(service, "limit on address space");
}

TEST(Declined, UnderASeccompFilterThatAUserCannotRead) {
  Drill service(without_privileges() + service_command());
  ASSERT_TRUE(service.order("forbid_memfd"));
  const Outcome outcome = run(without_privileges() + attach_command(by_pid(service.pid())));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("seccomp filter"));
  EXPECT_EQ(service.child().finish().status, 0);
}

void expect_hooked_after(const char* order, bool kernel_has_it) {
  Drill service(service_command());
  ASSERT_GE(service.order(order), kernel_has_it);
  const MappedCode code(service.pid());
  Tracer tracer(by_pid(service.pid()));
  const uint64_t leaked = service.order("leak", 100);
  const Traced traced = tracer.stop();
  expect_in_process(traced);
  EXPECT_EQ(live_under(traced, "leak"), leaked) << traced.stacks().describe();
  EXPECT_EQ(code.changed_bytes(), 0);
  EXPECT_EQ(service.child().finish().status, 0);
}

TEST(Hooked, UnderMemoryDenyWriteExecute) {
  expect_hooked_after("deny_write_execute", kernel_is_at_least(6, 3));
}

TEST(Hooked, WithSealedCode) { expect_hooked_after("seal_code", kernel_is_at_least(6, 10)); }

// The recorder would make those calls to wait for room in its ring.
TEST(Hooked, ThroughASeccompFilterThatComesDuringTheCapture) {
  Drill service(service_command());
  Tracer tracer(by_pid(service.pid()) + kAtAnyCost);
  ASSERT_TRUE(service.order("forbid_futex_and_clock"));
  const uint64_t churned = service.order("churn", 500'000);
  const Traced traced = tracer.stop();
  expect_in_process(traced);
  EXPECT_EQ(traced.stacks().through("churn").sum("allocated").bytes, churned);
  EXPECT_EQ(service.child().finish().status, 0);
}

}  // namespace
}  // namespace alloctrace::testing
