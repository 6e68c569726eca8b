// Processes that probes would harm get none.
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "tests/daemon/agent/drill.h"
#include "tests/daemon/agent/patches.h"

namespace alloctrace::testing {
namespace {

const Words kUnderValgrind{"valgrind", "-q", "--tool=none", fixture("late_calloc")};

bool is_told_soon(const Daemon& daemon, pid_t pid, const std::string& reason) {
  return eventually(
      [&] { return daemon.processes()[pid].reason().find(reason) != std::string::npos; });
}

TEST(LeftAlone, UnderValgrindByTheAgent) {
  REQUIRE_ROOT();
  for (const std::string source : {"syscalls", "libc"}) {
    SCOPED_TRACE(source);
    const std::string engine = "[engine]\nmapping_source = '" + source + "'\n";
    const Daemon daemon(getpid(), kEagerProbes + engine);
    Drill sibling;
    Child child(kUnderValgrind);
    ASSERT_TRUE(child.await("is ready"));
    EXPECT_TRUE(is_told_soon(daemon, child.pid(), "runs under valgrind"));
    EXPECT_TRUE(is_unpatched_soon(child.pid()));
    child.send("\n");
    EXPECT_EQ(child.finish().status, 0);

    sibling.order("only_map", 8);
    EXPECT_EQ(dump_of(daemon, sibling.pid()).stacks().through("only_map").sum("mapped").bytes,
              8 * kMib);
  }
}

TEST(LeftAlone, UnderValgrindByRunWhichStillFollowsTheRest) {
  REQUIRE_ROOT();
  const ScratchDir folder;
  const std::string file = folder.path("out.alloctrace");
  Child tracer(Words{kCliProgram, "run", "-o", file, "--", "sh", "-c", R"("$@" && "$4")", "sh"} +
               kUnderValgrind);
  ASSERT_TRUE(tracer.await("is ready"));
  EXPECT_TRUE(is_unpatched_soon(std::stoi(tracer.out())));
  tracer.send("\n\n");
  const Traced traced(tracer.finish(), {}, file);
  EXPECT_EQ(traced.tracer.status, 0) << traced.tracer.err;
  const Selection last = traced.stacks().of(*traced.recording.processes().rbegin());
  EXPECT_EQ(last.sum("live").bytes, 424242);
  EXPECT_THAT(traced.recording.DebugString(), HasSubstr("runs under valgrind"));
}

// Its sampler takes the place of the allocator probes, which stay open for the shell's sake.
TEST(LeftAlone, UnderValgrindByRunAfterItHadASampler) {
  REQUIRE_ROOT();
  const ScratchDir folder;
  Child tracer(Words{kCliProgram, "run", "--heap-source", "probes", "--sample-bytes", "4K", "-o",
                     folder.path("out"), "--", "sh", "-c",
                     R"(LD_PRELOAD=$0 env -u LD_PRELOAD "$@" && true)", SAMPLER_LIBRARY} +
               kUnderValgrind);
  ASSERT_TRUE(tracer.await("is ready"));
  EXPECT_TRUE(is_unpatched_soon(std::stoi(tracer.out())));
  tracer.send("\n");
  const Outcome outcome = tracer.finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST(LeftAlone, UnderValgrindByCapture) {
  REQUIRE_ROOT();
  Capture capture(kUnderValgrind);
  const Traced traced = capture.finish();
  EXPECT_EQ(traced.target.status, 0);
  EXPECT_THAT(traced.allocator("glibc").value_or(proto::Allocator()).problem(),
              HasSubstr("runs under valgrind"));
}

TEST(LeftAlone, UntilItsDebuggerHasLeft) {
  REQUIRE_ROOT();
  Drill drill;
  ASSERT_EQ(ptrace(PTRACE_SEIZE, drill.pid(), 0, 0), 0);
  const Daemon daemon(drill.pid(), kEagerProbes + "retry_after = '100ms'\n");
  EXPECT_TRUE(is_told_soon(daemon, drill.pid(), "a debugger"));
  EXPECT_EQ(patched_bytes(drill.pid()), 0);

  ptrace(PTRACE_INTERRUPT, drill.pid(), 0, 0);
  waitpid(drill.pid(), nullptr, 0);
  ASSERT_EQ(ptrace(PTRACE_DETACH, drill.pid(), 0, 0), 0);
  daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_PROBES);
}

// By the time that the attach returns, a debugger may read the bytes that it will later put back.
TEST(LeftAlone, FromTheMomentThatADebuggerAttaches) {
  REQUIRE_ROOT();
  Drill drill;
  const Daemon daemon(drill.pid(), kEagerProbes);
  daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_PROBES);
  ASSERT_NE(patched_bytes(drill.pid()), 0);
  ASSERT_EQ(ptrace(PTRACE_SEIZE, drill.pid(), 0, 0), 0);
  EXPECT_EQ(patched_bytes(drill.pid()), 0);
  EXPECT_TRUE(is_told_soon(daemon, drill.pid(), "a debugger"));
}

TEST(QuickLeftAlone, WhenItMapsItsAllocatorAsData) {
  REQUIRE_ROOT();
  for (const std::string source : {"syscalls", "libc"}) {
    SCOPED_TRACE(source);
    Drill drill;
    const Daemon daemon(drill.pid(),
                        fmt::format("{}[engine]\nmapping_source = '{}'\n", kEagerProbes, source));
    daemon.await_watched(drill.pid(), WatchedProcess::SOURCE_PROBES);
    drill.order("read_own_libc");
    EXPECT_TRUE(is_told_soon(daemon, drill.pid(), "maps libc.so.6 as data"));
    EXPECT_TRUE(is_unpatched_soon(drill.pid()));
  }
}

}  // namespace
}  // namespace alloctrace::testing
