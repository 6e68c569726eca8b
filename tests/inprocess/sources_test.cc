// Which source `run`, `capture` and the agent choose, and what they say of it.
#include <fmt/core.h>

#include <csignal>
#include <filesystem>

#include "tests/daemon/http/harness.h"
#include "tests/inprocess/sampled.h"

namespace alloctrace::testing {
namespace {

using proto::WatchedProcess;

constexpr uint64_t kHoard = 20 << 20;

// Its blocks of a mebibyte are then sure to be sampled.
const Words kSampledEnvironment{kPreload, "ALLOCTRACE_SAMPLE_BYTES=16K"};

class Service {
 public:
  explicit Service(const Words& environment, const Words& command = {fixture("c_only"), "serve"})
      : child_(command, environment) {
    EXPECT_TRUE(child_.await("ready"));
  }

  pid_t pid() const { return child_.pid(); }

  // Returns what it has printed so far.
  std::string order(const char* letter) {
    child_.send(letter);
    EXPECT_TRUE(child_.await(fmt::format("done {}.", ++orders_))) << child_.err();
    return child_.out();
  }

 private:
  Child child_;
  int orders_ = 0;
};

Traced dump(const Daemon& daemon, pid_t pid) {
  const ScratchDir scratch;
  const std::string file = scratch.path("dump.alloctrace");
  return {daemon.cli({"dump", "--pid", std::to_string(pid), "-o", file}), {}, file};
}

uint64_t hoarded(const Traced& traced) {
  return traced.stacks().through("hoard_more").complete().sum("live").bytes;
}

TEST(Run, NamesTheSamplerAndItsInterval) {
  REQUIRE_ROOT();
  const Traced traced = trace_run({fixture("c_only"), "crowd"}, {"--sampler"});
  EXPECT_THAT(rendered(traced),
              HasSubstr("the sampler in liballoctrace.so, sampled once per 512.0 KiB"));
  const std::string json = rendered(traced, {.format = report::Format::kJson});
  EXPECT_THAT(json, ::testing::ContainsRegex(R"("heap_from": ?"sampler")"));
  EXPECT_THAT(rendered(traced, {.view = report::View::kFailed}),
              HasSubstr("does not tell of refused"));
}

TEST(Run, PrefersALinkedSamplerOnlyWhenSampling) {
  REQUIRE_ROOT();
  const Words command{fixture("linked"), "operators"};
  const Traced exact = trace_run(command);
  expect_ledger(exact);
  EXPECT_FALSE(exact.allocator("sampler"));
  EXPECT_THAT(rendered(exact), HasSubstr("exact: every call to glibc"));
  EXPECT_THAT(rendered(exact, {.format = report::Format::kFolded}),
              HasSubstr("::aligned_array() 384\n"));

  // Both would see every block.
  const Traced sampled = trace_run(command, {"--sample-bytes", "1"}, {"ALLOCTRACE_SAMPLE_BYTES=1"});
  expect_ledger(sampled);
  EXPECT_TRUE(sampled.allocator("sampler"));
  EXPECT_THAT(rendered(sampled, {.format = report::Format::kJson}),
              ::testing::ContainsRegex(R"("heap_from": ?"mixed")"));
}

TEST(Run, SaysWhatTheSamplerCannotSee) {
  REQUIRE_ROOT();
  EXPECT_THAT(rendered(trace_run({fixture("built_in"), "thread_exit"}, {"--sampler"})),
              HasSubstr("where the sampler cannot stand in front of it"));
  EXPECT_THAT(rendered(trace_run({fixture("c_only"), "thread_exit"}, {"--sampler"}, {"-i"})),
              HasSubstr("the process has not loaded the sampler"));
}

TEST(Run, FindsTheLibraryUnderAnyPrefixAndKeepsOtherPreloads) {
  REQUIRE_ROOT();
  const ScratchDir prefix;
  std::filesystem::create_directories(prefix.path("bin"));
  std::filesystem::create_directories(prefix.path("lib/alloctrace"));
  std::filesystem::copy_file(kCliProgram, prefix.path("bin/alloctrace"));
  const Words command{prefix.path("bin/alloctrace"), "run", "--sampler", "printenv", "LD_PRELOAD"};
  const Outcome missing = run(command);
  EXPECT_EQ(missing.status, 1);
  EXPECT_THAT(missing.err, HasSubstr("the sampler is not installed"));

  const std::string library = prefix.path("lib/alloctrace/liballoctrace.so");
  std::filesystem::copy_file(SAMPLER_LIBRARY, library);
  EXPECT_EQ(run(command, {}, {"LD_PRELOAD=libm.so.6", "ASAN_OPTIONS=verify_asan_link_order=0"}).out,
            library + ":libm.so.6\n");
}

TEST(Run, RefusesWhatNeedsEveryCall) {
  for (const std::string flag : {"--leaks", "--pool=alloc=f"}) {
    const Outcome outcome = run({kCliProgram, "run", "--sampler", flag, "true"});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr("cannot be used with --sampler"));
  }
}

TEST(Agent, TakesTheSamplerAtOnceAndKeepsItWhenTheProcessIsHot) {
  REQUIRE_ROOT();
  Service service(kSampledEnvironment);
  const Daemon daemon(service.pid(), "[agent]\nprobe_after = '1h'\n");
  daemon.await_watched(service.pid(), WatchedProcess::SOURCE_SAMPLER);
  service.order("k");
  service.order("c");
  EXPECT_EQ(hoarded(dump(daemon, service.pid())), kHoard);
  EXPECT_EQ(daemon.processes()[service.pid()].live_heap_bytes(), kHoard);
  EXPECT_THAT(daemon.cli({"ps"}).out, HasSubstr("%  sampler"));
  EXPECT_EQ(daemon.status().agent().sheds(), 0);
}

TEST(Agent, SharesAProcessWithCapturesOfBothKinds) {
  REQUIRE_ROOT();
  Service service(kSampledEnvironment);
  const Daemon daemon(service.pid(), "[agent]\nbudget = '1000%'\n");
  daemon.await_watched(service.pid(), WatchedProcess::SOURCE_SAMPLER);
  const std::string exact = daemon.start(service.pid());
  const std::string sampled = daemon.start(service.pid(), R"("sample_bytes": 1)");
  for (const char* order : {"k", "f", "k"}) service.order(order);
  for (const std::string& id : {exact, sampled}) {
    daemon.stop(id);
    const proto::Recording recording = daemon.recording(id);
    EXPECT_EQ(recording.processes(0).has_sampler(), id == sampled);
    EXPECT_EQ(recording.processes(0).unmatched_frees(), 0);
    EXPECT_EQ(Selection(recording).sum("live").bytes, kHoard);
    EXPECT_EQ(Selection(recording).sum("allocated").bytes, 2 * kHoard);
  }
  const Traced standing = dump(daemon, service.pid());
  EXPECT_EQ(standing.stacks().sum("allocated").bytes, 2 * kHoard);
  EXPECT_EQ(hoarded(standing), kHoard);
}

TEST(Agent, BeginsAfreshAfterItIsKilled) {
  REQUIRE_ROOT();
  Service service(kSampledEnvironment);
  service.order("k");
  Daemon daemon(service.pid(), "");
  daemon.await_watched(service.pid(), WatchedProcess::SOURCE_SAMPLER);
  service.order("k");
  daemon.child().signal(SIGKILL);
  daemon.child().finish();
  service.order("k");
  daemon.launch();
  daemon.await_watched(service.pid(), WatchedProcess::SOURCE_SAMPLER);
  service.order("k");
  EXPECT_EQ(hoarded(dump(daemon, service.pid())), kHoard);
  service.order("f");  // most are of blocks that this daemon never saw
  EXPECT_EQ(hoarded(dump(daemon, service.pid())), 0);
}

std::string ps_once_shed(Service& service, WatchedProcess::Source source) {
  const Daemon daemon(service.pid(),
                      "[agent]\nprobe_after = '100ms'\nretry_after = '1h'\nbudget = '0.1%'\n");
  daemon.await_watched(service.pid(), source);
  EXPECT_THAT(daemon.cli({"ps"}).out, Not(HasSubstr("LD_PRELOAD")));
  EXPECT_TRUE(eventually([&] {
    service.order("c");
    return daemon.processes()[service.pid()].source() == WatchedProcess::SOURCE_PAGES;
  }));
  return daemon.cli({"ps"}).out;
}

TEST(Agent, AdvisesTheSamplerOnlyWhereItWouldServe) {
  REQUIRE_ROOT();
  Service plain({});
  EXPECT_THAT(ps_once_shed(plain, WatchedProcess::SOURCE_PROBES), HasSubstr(kPreload + "\n"));
  Service built_in(kSampledEnvironment, {fixture("built_in"), "serve"});
  EXPECT_THAT(ps_once_shed(built_in, WatchedProcess::SOURCE_PROBES), Not(HasSubstr("LD_PRELOAD")));
  Service runaway({kPreload, "ALLOCTRACE_SAMPLE_BYTES=1"});
  EXPECT_THAT(ps_once_shed(runaway, WatchedProcess::SOURCE_SAMPLER),
              HasSubstr("a longer interval"));
}

TEST(Agent, TakesAForeignSamplerAndLowersItsSemaphoreOnDeath) {
  REQUIRE_ROOT();
  Service service({}, {fixture("foreign"), "tell_semaphore"});
  Daemon daemon(service.pid(), "[agent]\nprobe_after = '100ms'\nbudget = '1000%'\n");
  daemon.await_watched(service.pid(), WatchedProcess::SOURCE_SAMPLER);
  EXPECT_THAT(service.order("k"), HasSubstr("semaphore 1 done"));
  EXPECT_EQ(dump(daemon, service.pid()).stacks().sum("live").bytes, 300 * 24);
  daemon.child().signal(SIGKILL);
  daemon.child().finish();
  EXPECT_THAT(service.order("-"), HasSubstr("semaphore 0 done"));
  daemon.launch();
  daemon.await_watched(service.pid(), WatchedProcess::SOURCE_SAMPLER);
  EXPECT_THAT(service.order("-"), HasSubstr("semaphore 1 done 3"));
}

}  // namespace
}  // namespace alloctrace::testing
