// A program never sees a breakpoint, nor waits for a tracer that cannot answer.
#include <gmock/gmock.h>

#include <csignal>

#include "tests/e2e/tracing/traced.h"

namespace alloctrace::testing {
namespace {

using ::testing::HasSubstr;

constexpr const char* kLibcFile = "/lib/x86_64-linux-gnu/libc.so.6";

void expect_stepped_aside(const Traced& traced, std::string_view name, const std::string& reason) {
  EXPECT_EQ(traced.target.status, 0) << traced.target.err;
  const proto::Allocator allocator = traced.allocator(name).value_or(proto::Allocator());
  EXPECT_FALSE(allocator.covered());
  EXPECT_THAT(allocator.problem(), HasSubstr(reason));
}

TEST(DataMapping, OfALibraryInUseEndsItsProbes) {
  REQUIRE_ROOT();
  for (const char* how : {"mmap", "syscall", "mremap", "executable"}) {
    SCOPED_TRACE(how);
    expect_stepped_aside(trace_run(scenario({"map_file", kLibcFile, how})), "glibc",
                         "maps libc.so.6 as data");
  }
}

TEST(DataMapping, ThatIsSharedChangesNothing) {
  REQUIRE_ROOT();
  expect_ledger(trace_run(scenario({"map_file", kLibcFile, "shared"})));
}

// The events of jemalloc outlast the exec.
TEST(DataMapping, OfAFileThatIsNotExecutedCostsOnlyThatFilesProbes) {
  REQUIRE_ROOT();
  const std::string library = "/lib/x86_64-linux-gnu/libjemalloc.so.2";
  const Traced traced = trace_run(Words{"env", "LD_PRELOAD=" + library, "env", "-u", "LD_PRELOAD"} +
                                  scenario({"map_file", library, "mmap"}));
  expect_ledger(traced);
  EXPECT_TRUE(traced.recording.processes().rbegin()->allocators(0).covered());
}

TEST(DataMapping, InChildrenLeavesTheParentExact) {
  REQUIRE_ROOT();
  const Traced traced = trace_run(scenario({"map_file_in_children", kLibcFile}));
  expect_ledger(traced);
  const proto::Allocator& parents = traced.recording.processes(0).allocators(0);
  EXPECT_TRUE(parents.covered());
  EXPECT_EQ(parents.late_ns(), 0U);
}

TEST(DataMapping, ThatIsGoneWhenTheTracerHearsOfItIsLeftAlone) {
  REQUIRE_ROOT();
  Capture capture(scenario({"reuse_mapped_addresses", kLibcFile}));
  ASSERT_TRUE(capture.tracer().pause());
  capture.target().send("\n");
  ASSERT_TRUE(capture.target().await("filled"));
  capture.tracer().signal(SIGCONT);
  // The tracer answers its holds before it ends.
  capture.tracer().signal(SIGINT);
  capture.finish_tracer();
  const Outcome outcome = capture.target().finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST(CopiedCode, MovedOntoAnonymousMemoryRuns) {
  REQUIRE_ROOT();
  expect_stepped_aside(trace_run({fixture("exposed_jemalloc"), "move_text"}), "jemalloc",
                       "moves the code");
}

TEST(CopiedCode, MadeWritableHasNoBreakpoint) {
  REQUIRE_ROOT();
  expect_stepped_aside(trace_run(scenario({"unprotect_malloc"})), "glibc", "rewrites");
}

TEST(NewAllocator, InAProgramThatAnyOtherStartsIsProbedBeforeItsFirstCall) {
  REQUIRE_ROOT();
  const Traced traced =
      trace_run({"xargs", "-a", "/dev/null", fixture("jemalloc_static"), "every_call", "jemalloc"});
  expect_ledger(traced);
  EXPECT_EQ(traced.allocator("jemalloc").value().late_ns(), 0U);
}

// Each line of input makes the shell start a program.
const Words kShell{"sh", "-c", "echo $$ is ready; while read -r line; do /bin/echo $line; done"};

TEST(StoppedTracer, LetsItsCommandRunOn) {
  REQUIRE_ROOT();
  for (const Words& flags : {Words{}, Words{"--leaks"}}) {
    const ScratchDir scratch;
    Child tracer(run_command(kShell, scratch.path("a.alloctrace"), flags));
    ASSERT_TRUE(tracer.await("is ready"));
    tracer.signal(SIGSTOP);
    for (const char* line : {"first\n", "second\n"}) {
      tracer.send(line);
      EXPECT_TRUE(tracer.await(line));
    }
    tracer.signal(SIGCONT);
    EXPECT_EQ(tracer.finish().status, 0);
  }
}

TEST(Run, LeavesAShellFreeForAnotherPtracer) {
  REQUIRE_ROOT();
  const ScratchDir scratch;
  Child tracer(run_command(kShell, scratch.path("a.alloctrace")));
  ASSERT_TRUE(tracer.await("is ready"));
  Child strace({"strace", "-e", "trace=read", "-p", std::to_string(std::stoi(tracer.out()))});
  EXPECT_TRUE(strace.await("read(0")) << strace.err();
  const Traced traced(tracer.finish(), {}, scratch.path("a.alloctrace"));
  EXPECT_TRUE(traced.allocator("glibc").value().covered());
}

}  // namespace
}  // namespace alloctrace::testing
